#include "tests/support/cache_entry.h"

#include "jit/cache/entry.h"
#include "jit/host/memory.h"
#include "jit/run/buffer_plan.h"
#include "jit/run/prepared.h"

#include <stdlib.h>
#include <string.h>

struct exercise {
    struct context context;
    struct bytes file;
    bool accepted;
};

static void plan_buffers(struct context *context, const struct executable *executable) {
    static const int64_t extents[] = {0, 1, 97, INT64_MAX / 3};
    struct buffer_plan plan;
    buffer_plan_create(context, executable, &plan);
    struct prepared prepared = prepared_create(context, &plan);
    const int *own = NEW(context, int, executable->input_count);
    for (int i = 0; i < COUNT_OF(extents); i++) {
        for (int64_t symbol = 0; symbol < executable->symbol_count; symbol++)
            plan.values[symbol] = extents[i];
        plan.values[executable->symbol_count] = i + 1;
        if (buffer_plan_fill(context, &plan) && !prepared_is_current(&prepared, &plan, 0))
            piece_digests(context, &plan, 0, own);
        context_recover(context);
    }
}

static void read_entry(void *data) {
    struct exercise *exercise = data;
    struct entry entry;
    struct executable executable;
    if (!entry_read(exercise->file, &entry))
        return;
    entry_is_intact(exercise->file);
    differing_lines(&exercise->context, "rules: 0\ntarget: \n", entry.key.circumstances);
    // A hit also demands the graph's own symbol count, which bounds the work.
    exercise->accepted = executable_read(entry.value, &executable) && executable.symbol_count < 64;
    if (exercise->accepted)
        plan_buffers(&exercise->context, &executable);
}

bool exercise_cache_entry(const void *bytes, size_t size) {
    char *copy = heap_allocate(size);
    if (!copy)
        abort();
    struct exercise exercise = {.file = {size ? memcpy(copy, bytes, size) : copy, size}};
    context_guard(&exercise.context, read_entry, &exercise);
    context_release(&exercise.context);
    heap_free(copy);
    return exercise.accepted;
}
