// Memory that outlives one piece of work.
#pragma once

#include "ir/context.h"
#include "ir/heap.h"

#include <stdatomic.h>

// Zeroed memory for heap_free(). Abandons the work if there is none.
void *heap_zeroed(struct context *context, size_t size);

// Zeroed memory in the arena, aligned to HEAP_ALIGNMENT.
char *allocate_aligned(struct context *context, size_t size);

// Runs `work`, which allocates in `owner`, under that context's guard, and moves any error from
// there to `context`. False on an error.
bool work_within(struct context *context, struct context *owner, void (*work)(void *data),
                 void *data);
// Gives `context` the error of `from`, if it has one. False if so.
bool inherit_error(struct context *context, const struct context *from);

// Scratch for runs. A zeroed block is empty.
struct scratch {
    char *bytes;
    size_t size;
};

// Makes room for `size` bytes, not keeping the contents. False on an error.
bool scratch_reserve(struct context *context, struct scratch *scratch, size_t size);

// Memory that is read again and again. What fills whole huge pages is aligned to them and asks for
// them, and the rest takes no more than its size.
struct pages {
    char *bytes; // NULL if there was no memory
    size_t size;
};

struct pages pages_allocate(size_t size);
void pages_free(struct pages pages);

// Gives up one reference, and tells whether it was the last.
static inline bool was_last_reference(atomic_int *references) {
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}
