// The library's only way to the heap, so that tests can fail each allocation in turn by linking
// with --wrap=heap_allocate.
#pragma once

#include <stddef.h>

enum {
    HEAP_ALIGNMENT = 64
};

// Uninitialised memory aligned to HEAP_ALIGNMENT, or NULL.
void *heap_allocate(size_t size);
void heap_free(void *memory);
