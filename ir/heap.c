#include "ir/heap.h"

#include <stdint.h>
#include <stdlib.h>

void *heap_allocate(size_t size) {
    void *memory = NULL;
    if (size > PTRDIFF_MAX || posix_memalign(&memory, HEAP_ALIGNMENT, size ? size : 1) != 0)
        return NULL;
    return memory;
}

void heap_free(void *memory) {
    free(memory);
}
