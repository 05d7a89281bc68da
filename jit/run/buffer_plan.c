#include "jit/run/buffer_plan.h"

#include "ir/heap.h"
#include "jit/run/lookahead.h"

#include <string.h>

// No machine has this much memory, and sums of a few such sizes cannot overflow.
static const int64_t max_bytes = (int64_t)1 << 56;

enum {
    UNPLACED = -1,
    MOST_HELD_BYTES = 1 << 17, // of dead buffers, for the sake of one barrier fewer
};

void buffer_plan_create(struct context *context, const struct executable *executable,
                        struct buffer_plan *plan) {
    *plan = (struct buffer_plan){
        .executable = executable,
        .values = NEW(context, int64_t, executable_value_count(executable)),
        .numbers = NEW(context, int64_t, executable->numbers.count + 1),
        .offsets = NEW(context, int64_t, executable->storages.count),
        .overlaps = NEW(context, bool, executable->steps.count),
        .weights = NEW(context, struct weights, executable->steps.count + 1),
        .pieces = pieces_create(context, executable),
        .last_steps = NEW(context, int64_t, executable->storages.count),
        .holes = NEW(context, struct hole, executable->storages.count + 1),
    };
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        for (int64_t i = 0; i <= step->arguments.count; i++)
            plan->last_steps[step_storage(executable, step, i)] = s;
    }
}

// Free space below `top`, in order of offset, with no two holes touching.
struct space {
    struct hole *holes;
    int64_t count, top;
};

static void remove_hole(struct space *space, int64_t i) {
    space->count--;
    memmove(&space->holes[i], &space->holes[i + 1],
            (size_t)(space->count - i) * sizeof *space->holes);
}

// Takes the smallest hole that fits, or else grows the space by as little as it can.
static int64_t take(struct space *space, int64_t size) {
    int64_t best = -1;
    for (int64_t i = 0; i < space->count; i++)
        if (space->holes[i].size >= size &&
            (best < 0 || space->holes[i].size < space->holes[best].size))
            best = i;
    if (best < 0) {
        const struct hole *last = space->count > 0 ? &space->holes[space->count - 1] : NULL;
        if (last && last->offset + last->size == space->top)
            space->top = space->holes[--space->count].offset;
        space->top += size;
        return space->top - size;
    }
    struct hole *hole = &space->holes[best];
    int64_t offset = hole->offset;
    *hole = (struct hole){offset + size, hole->size - size};
    if (hole->size == 0)
        remove_hole(space, best);
    return offset;
}

static void join_next(struct space *space, int64_t i) {
    struct hole *holes = space->holes;
    if (i >= 0 && i + 1 < space->count && holes[i].offset + holes[i].size == holes[i + 1].offset) {
        holes[i].size += holes[i + 1].size;
        remove_hole(space, i + 1);
    }
}

static void give_back(struct space *space, struct hole hole) {
    int64_t i = space->count++;
    for (; i > 0 && space->holes[i - 1].offset > hole.offset; i--)
        space->holes[i] = space->holes[i - 1];
    space->holes[i] = hole;
    join_next(space, i);
    join_next(space, i - 1);
}

// A value as a size: aligned, and at most just past the limit.
static int64_t size_of(const struct buffer_plan *plan, int64_t value) {
    int64_t size = plan->values[value];
    size = size < 0 ? 0 : size > max_bytes ? max_bytes + 1 : size;
    return (size + HEAP_ALIGNMENT - 1) & -(int64_t)HEAP_ALIGNMENT;
}

static int64_t storage_size(const struct buffer_plan *plan, int64_t storage,
                            enum storage_kind kind) {
    const struct executable_storage *item = &plan->executable->storages.items[storage];
    return item->kind == kind ? size_of(plan, item->source) : 0;
}

// Gives the bytes of the buffers that no later step needs.
static int64_t place_step(struct buffer_plan *plan, struct space *space, int64_t s) {
    const struct executable_step *step = &plan->executable->steps.items[s];
    int64_t dead = 0;
    for (int64_t i = 0; i <= step->arguments.count && space->top <= max_bytes; i++) {
        int64_t storage = step_storage(plan->executable, step, i);
        int64_t size = storage_size(plan, storage, STORAGE_TEMPORARY);
        if (size > 0 && plan->offsets[storage] == UNPLACED)
            plan->offsets[storage] = take(space, size);
        dead += plan->last_steps[storage] == s && dead <= max_bytes ? size : 0;
    }
    return dead;
}

// A buffer that has been given back keeps its offset, complemented, until planning ends.
static void release_steps(struct buffer_plan *plan, struct space *space, int64_t s, int64_t end) {
    for (; s < end; s++) {
        const struct executable_step *step = &plan->executable->steps.items[s];
        for (int64_t i = 0; i <= step->arguments.count; i++) {
            int64_t storage = step_storage(plan->executable, step, i);
            int64_t *offset = &plan->offsets[storage];
            if (plan->last_steps[storage] == s && *offset >= 0) {
                int64_t size = storage_size(plan, storage, STORAGE_TEMPORARY);
                give_back(space, (struct hole){*offset, size});
                *offset = ~*offset;
            }
        }
    }
}

// Gives their total.
static int64_t place_prepared(struct buffer_plan *plan) {
    const struct pieces *pieces = &plan->pieces;
    int64_t total = 0;
    memset(pieces->bytes, 0, (size_t)pieces->count * sizeof *pieces->bytes);
    for (int64_t i = 0; i < plan->executable->storages.count; i++) {
        plan->offsets[i] = ~plan->offsets[i];
        if (plan->executable->storages.items[i].kind != STORAGE_PREPARED || total > max_bytes)
            continue;
        int64_t size = storage_size(plan, i, STORAGE_PREPARED);
        plan->offsets[i] = pieces->bytes[pieces->of_storage[i]];
        pieces->bytes[pieces->of_storage[i]] += size;
        total += size;
    }
    return total;
}

// For the preparing steps or for the others. False if it is too large.
static bool lay_out_workspace(struct buffer_plan *plan, bool preparing, int threads,
                              struct workspace_layout *layout) {
    const struct executable *executable = plan->executable;
    struct space space = {.holes = plan->holes};
    *layout = (struct workspace_layout){.threads = 1};
    int64_t first_held = 0, held = 0;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if ((step->prepares != 0) != preparing)
            continue;
        plan->overlaps[s] = step->is_independent && threads > 1 && held <= MOST_HELD_BYTES;
        if (!plan->overlaps[s]) {
            release_steps(plan, &space, first_held, s);
            first_held = s;
            held = 0;
        }
        held += place_step(plan, &space, s);
        int64_t size = size_of(plan, step->local_bytes);
        layout->local_bytes = size > layout->local_bytes ? size : layout->local_bytes;
        for (int64_t i = 0; i < step->task_counts.count; i++)
            if (plan->numbers[step->task_counts.first + i] > 1 && threads > 1)
                layout->threads = threads;
    }
    release_steps(plan, &space, first_held, executable->steps.count);
    if (space.top > max_bytes || layout->local_bytes > max_bytes / layout->threads)
        return false;
    int64_t queues = layout->threads > 1 ? layout->threads * (int64_t)sizeof(struct task_queue) : 0;
    layout->queues_offset = space.top;
    layout->local_offset = space.top + queues;
    layout->bytes = layout->local_offset + layout->threads * layout->local_bytes;
    return true;
}

static bool place_buffers(struct buffer_plan *plan) {
    int threads = (int)plan->values[plan->executable->symbol_count];
    int preparers = threads < PREPARING_THREADS ? threads : PREPARING_THREADS;
    for (int64_t i = 0; i < plan->executable->storages.count; i++)
        plan->offsets[i] = UNPLACED;
    return lay_out_workspace(plan, false, threads, &plan->running) &&
           lay_out_workspace(plan, true, preparers, &plan->preparing) &&
           place_prepared(plan) <= max_bytes;
}

bool buffer_plan_fill(struct context *context, struct buffer_plan *plan) {
    const struct executable *executable = plan->executable;
    if (!executable_evaluate(executable, plan->values))
        return fail(context, FAILURE_LIMIT, "a size overflows 64 bits with these dimensions");
    for (int64_t i = 0; i < executable->requirements.count; i++) {
        const struct executable_requirement *item = &executable->requirements.items[i];
        if (plan->values[item->value] < 0)
            return fail(context, FAILURE_INVALID, "the graph needs %s >= 0, but that is %lld",
                        executable_bytes(executable, item->text).data,
                        (long long)plan->values[item->value]);
    }
    for (int64_t i = 0; i < executable->numbers.count; i++)
        plan->numbers[i] = plan->values[executable->numbers.items[i]];
    lookahead_plan(plan);
    return place_buffers(plan) ||
           fail(context, FAILURE_LIMIT, "a run would need more than 2^56 bytes of scratch");
}
