// Memory that is handed out from large blocks, and freed all at once.
#include "ir/context.h"

#include "ir/heap.h"

#include <stdalign.h>
#include <string.h>

enum {
    FIRST_BLOCK_BYTES = 8 << 10,
    LARGEST_BLOCK_BYTES = 1 << 20
};

struct arena_block {
    struct arena_block *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

void context_release(struct context *context) {
    while (context->blocks) {
        struct arena_block *next = context->blocks->next;
        heap_free(context->blocks);
        context->blocks = next;
    }
    context->interned = (struct table){0};
    context->place = NULL;
}

static struct arena_block *block_with_room(struct context *context, size_t bytes) {
    struct arena_block *current = context->blocks;
    if (current && current->capacity - current->used >= bytes)
        return current;

    size_t usual = current ? 2 * current->capacity : FIRST_BLOCK_BYTES;
    if (usual > LARGEST_BLOCK_BYTES)
        usual = LARGEST_BLOCK_BYTES;
    size_t capacity = bytes > usual ? bytes : usual;
    struct arena_block *block = heap_allocate(sizeof *block + capacity);
    if (!block)
        abandon(context, FAILURE_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    block->used = 0;
    block->capacity = capacity;

    // A block that one request fills goes behind the current one, which may still have room.
    struct arena_block **link = current && bytes > usual ? &current->next : &context->blocks;
    block->next = *link;
    *link = block;
    return block;
}

void *allocate(struct context *context, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        abandon(context, FAILURE_MEMORY, "cannot allocate %zu items of %zu bytes", count, size);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct arena_block *block = block_with_room(context, bytes);
    void *memory = block->bytes + block->used;
    block->used += bytes;
    return memset(memory, 0, bytes);
}

void *duplicate(struct context *context, const void *bytes, size_t size) {
    void *copy = allocate(context, size, 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

void *list_reserve(struct context *context, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity)
        return items;
    if (count > INT32_MAX / 2)
        abandon(context, FAILURE_LIMIT, "a list has more than %d items", INT32_MAX / 2);
    int larger = count < 2 ? 4 : 2 * count;
    void *grown = allocate(context, (size_t)larger, size);
    if (count)
        memcpy(grown, items, (size_t)count * size);
    *capacity = larger;
    return grown;
}
