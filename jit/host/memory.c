#include "jit/host/memory.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_PAGE_BYTES = 2 << 20
};

void *heap_zeroed(struct context *context, size_t size) {
    void *memory = heap_allocate(size);
    if (!memory)
        abandon(context, FAILURE_MEMORY, "out of memory: cannot allocate %zu bytes", size);
    return memset(memory, 0, size);
}

static size_t gap_to_multiple(const char *address, size_t alignment) {
    return -(uintptr_t)address & (alignment - 1);
}

char *allocate_aligned(struct context *context, size_t size) {
    char *memory = allocate(context, size + HEAP_ALIGNMENT, 1);
    return memory + gap_to_multiple(memory, HEAP_ALIGNMENT);
}

bool inherit_error(struct context *context, const struct context *from) {
    if (failed(from))
        fail(context, from->failure, "%s", from->message);
    return !failed(from);
}

bool work_within(struct context *context, struct context *owner, void (*work)(void *data),
                 void *data) {
    context_guard(owner, work, data);
    bool done = inherit_error(context, owner);
    context_recover(owner);
    return done;
}

// Only advice: where it is not taken, runs just miss the TLB more.
static void advise_huge_pages(char *bytes, size_t size) {
    size_t gap = gap_to_multiple(bytes, HUGE_PAGE_BYTES);
    if (size >= gap + HUGE_PAGE_BYTES)
        madvise(bytes + gap, (size - gap) & -(size_t)HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

// A mapping of its own, since the heap's memory may have small pages already.
struct pages pages_allocate(size_t size) {
    if (size < HUGE_PAGE_BYTES)
        return (struct pages){heap_allocate(size), size};
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) & -page;
    char *start = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return (struct pages){0};
    size_t gap = gap_to_multiple(start, HUGE_PAGE_BYTES);
    if (gap > 0)
        munmap(start, gap);
    munmap(start + gap + size, HUGE_PAGE_BYTES - gap);
    advise_huge_pages(start + gap, size);
    return (struct pages){start + gap, size};
}

void pages_free(struct pages pages) {
    if (pages.size < HUGE_PAGE_BYTES)
        heap_free(pages.bytes);
    else
        munmap(pages.bytes, pages.size);
}

bool scratch_reserve(struct context *context, struct scratch *scratch, size_t size) {
    if (size <= scratch->size)
        return true;
    // Room to spare keeps a length that grows by one each run from allocating each time.
    size_t roomy = scratch->size + scratch->size / 2;
    heap_free(scratch->bytes);
    *scratch = (struct scratch){roomy > size ? heap_allocate(roomy) : NULL, roomy};
    if (!scratch->bytes)
        *scratch = (struct scratch){heap_allocate(size), size};
    if (!scratch->bytes) {
        scratch->size = 0;
        return fail(context, FAILURE_MEMORY, "out of memory: cannot allocate %zu bytes of scratch",
                    size);
    }
    advise_huge_pages(scratch->bytes, scratch->size);
    return true;
}
