#include "jit/run/packed_constants.h"

#include "ir/bytes.h"
#include "jit/host/process.h"
#include "jit/run/overlap.h"

#include <string.h>

enum {
    SAMPLES = 8
};

// The count goes first, so that a run which sees the new address sees the move too.
void whereabouts_note(struct whereabouts *whereabouts, const void *address) {
    if (whereabouts->address == address)
        return;
    whereabouts->moves++;
    whereabouts->address = address;
}

void whereabouts_forget(struct whereabouts *whereabouts) {
    whereabouts->moves++;
}

// The element at `place`, a fraction of 2^32, along the row-major order of a view that has any.
static uint64_t element_at(const struct view *view, uint32_t place) {
    int64_t offset = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        unsigned __int128 scaled = (unsigned __int128)place * (uint64_t)view->shape[axis];
        int64_t index = (int64_t)(scaled >> 32);
        offset = view->strides ? offset + index * view->strides[axis]
                               : offset * view->shape[axis] + index;
        place = (uint32_t)scaled;
    }
    const unsigned char *data = view->data;
    switch (dtype_table[view->dtype].bits) {
    case 4:
        return (data[offset >> 1] >> (offset & 1) * 4) & 0xf;
    case 8:
        return data[offset];
    case 16:
        return ((const uint16_t *)data)[offset];
    case 32:
        return ((const uint32_t *)data)[offset];
    default:
        return ((const uint64_t *)data)[offset];
    }
}

// An allocator gives a freed tensor's address to the next one, whose values then tell them apart.
// Reading them all would cost as much as packing them.
static uint64_t stamp_source(uint64_t stamp, const struct view *input, int64_t moves) {
    const uint32_t golden_ratio = 0x9e3779b9; // its multiples are spread evenly
    uint64_t words[2 + SAMPLES] = {stamp, (uint64_t)moves};
    for (uint32_t i = 0, count = view_is_empty(input) ? 0 : SAMPLES; i < count; i++)
        words[2 + i] = element_at(input, i * golden_ratio);
    return digest_of((struct bytes){(const char *)words, sizeof words}).low;
}

int64_t stamp_sources(const struct executable *executable, const int *own,
                      const struct view *inputs, const struct whereabouts *whereabouts) {
    uint64_t stamp = 0;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        for (int64_t i = 0; step->prepares && i < step->arguments.count; i++) {
            int64_t storage = executable->arguments.items[step->arguments.first + i];
            const struct executable_storage *item = &executable->storages.items[storage];
            if (item->kind == STORAGE_INPUT && item->steady)
                stamp = stamp_source(stamp, &inputs[own[item->source]],
                                     whereabouts[own[item->source]].moves);
        }
    }
    return (int64_t)stamp;
}

int64_t recipe_length(const struct executable *executable) {
    int64_t length = 2;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (step->prepares)
            length += step->arguments.count + step->scalars.count + step->task_counts.count;
    }
    return length;
}

static int64_t *add_numbers(int64_t *recipe, const struct buffer_plan *plan,
                            struct section numbers) {
    return mempcpy(recipe, plan->numbers + numbers.first, (size_t)numbers.count * sizeof *recipe);
}

void recipe_write(const struct buffer_plan *plan, void *const *arguments, int64_t stamp,
                  int64_t *recipe) {
    const struct executable *executable = plan->executable;
    *recipe++ = plan->prepared_bytes;
    *recipe++ = stamp;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (!step->prepares)
            continue;
        for (int64_t i = step->arguments.first; i < step->arguments.first + step->arguments.count;
             i++) {
            int64_t storage = executable->arguments.items[i];
            const struct executable_storage *item = &executable->storages.items[storage];
            *recipe++ = item->steady                     ? (intptr_t)arguments[i]
                        : item->kind == STORAGE_PREPARED ? plan->offsets[storage]
                                                         : 0;
        }
        recipe = add_numbers(add_numbers(recipe, plan, step->scalars), plan, step->task_counts);
    }
}

static size_t recipe_size(const struct buffer_plan *plan) {
    return (size_t)recipe_length(plan->executable) * sizeof(int64_t);
}

void packed_find(struct packed_constants **own, struct packed_constants *const *shared,
                 const struct buffer_plan *plan, const int64_t *recipe) {
    size_t size = recipe_size(plan);
    if (*own && memcmp((*own)->recipe, recipe, size) == 0)
        return;
    packed_release(*own);
    process_lock();
    *own = *shared && memcmp((*shared)->recipe, recipe, size) == 0 ? *shared : NULL;
    if (*own)
        (*own)->references++;
    process_unlock();
}

struct packed_constants *packed_create(struct context *context, const struct buffer_plan *plan,
                                       const int64_t *recipe) {
    struct packed_constants *packed = heap_zeroed(context, sizeof *packed + recipe_size(plan));
    packed->references = 1;
    memcpy(packed->recipe, recipe, recipe_size(plan));
    if (scratch_reserve(context, &packed->memory, (size_t)plan->prepared_bytes + HEAP_ALIGNMENT))
        return packed;
    packed_release(packed);
    return NULL;
}

void packed_share(struct packed_constants *packed, struct packed_constants **shared) {
    packed->references++;
    process_lock();
    struct packed_constants *old = *shared;
    *shared = packed;
    process_unlock();
    packed_release(old);
}

void packed_release(struct packed_constants *packed) {
    if (!packed || !was_last_reference(&packed->references))
        return;
    heap_free(packed->memory.bytes);
    heap_free(packed);
}
