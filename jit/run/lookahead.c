#include "jit/run/lookahead.h"

enum {
    LINE_BYTES = 64,
    BURST_LINES = 16,       // about as many as a core has under way at once
    MOST_BYTES = 192 << 10, // which leaves most of any L2 cache to the work in between
    WAITING_FLOPS = 32,     // for each byte, below which memory sets a step's time
    INTO_L2 = 2,
};

// The largest prepared argument of a step that waits for memory, if it has one.
static struct weights find_weights(const struct buffer_plan *plan, int64_t index) {
    const struct executable *executable = plan->executable;
    const struct executable_step *step = &executable->steps.items[index];
    struct weights found = {index, -1, plan->values[step->flops] / WAITING_FLOPS};
    for (int64_t i = 0; !step->prepares && i < step->arguments.count; i++) {
        const struct executable_storage *storage =
            &executable->storages.items[step_storage(executable, step, i)];
        if (storage->kind == STORAGE_PREPARED && plan->values[storage->source] > found.bytes &&
            plan->values[storage->source] > plan->values[step->bytes] / 2) {
            found.bytes = plan->values[storage->source];
            found.argument = step->arguments.first + i;
        }
    }
    return found;
}

void lookahead_plan(struct buffer_plan *plan) {
    struct weights *next = plan->weights;
    for (int64_t step = 0; step < plan->executable->steps.count; step++) {
        *next = find_weights(plan, step);
        next += next->argument >= 0;
    }
    next->step = INT64_MAX;
}

struct lookahead lookahead_start(const struct buffer_plan *plan) {
    return (struct lookahead){.step = -1, .later = plan->weights};
}

void lookahead_aim(struct lookahead *lookahead, void *const *arguments, int64_t step,
                   struct teammate self) {
    if (lookahead->step >= step)
        return;
    const struct weights *weights = lookahead->later;
    while (weights->step < step)
        weights++;
    *lookahead = (struct lookahead){weights->step, weights};
    if (weights->step == INT64_MAX)
        return;
    // A thread's own tasks are a run of panels, in the order in which they lie.
    int64_t share = weights->bytes / self.count;
    lookahead->next = (const char *)arguments[weights->argument] + self.index * share;
    lookahead->end = lookahead->next + (share < MOST_BYTES ? share : MOST_BYTES);
}

bool lookahead_fetch(void *state) {
    struct lookahead *lookahead = state;
    int lines = 0;
    for (; lines < BURST_LINES && lookahead->end - lookahead->next >= LINE_BYTES; lines++) {
        __builtin_prefetch(lookahead->next, 0, INTO_L2);
        lookahead->next += LINE_BYTES;
    }
    return lines > 0;
}
