#include "jit/host/mapped_pages.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    BATCH_PAGES = 512,
    // Of a page's entry in /proc/self/pagemap. A private page that was written is not the file's.
    PRESENT_BIT = 63,
    FILE_BIT = 61,
};

static bool mirrors_file(uint64_t entry) {
    return entry >> PRESENT_BIT & entry >> FILE_BIT & 1;
}

static void release_batch(int map, uintptr_t first, size_t count, size_t page) {
    uint64_t entries[BATCH_PAGES];
    size_t bytes = count * sizeof *entries;
    if (pread(map, entries, bytes, (off_t)(first * sizeof *entries)) != (ssize_t)bytes)
        return;
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && mirrors_file(entries[end]))
            end++;
        if (end > start) // NOLINTNEXTLINE(performance-no-int-to-ptr)
            madvise((void *)((first + start) * page), (end - start) * page, MADV_DONTNEED);
    }
}

// Where Linux does not tell which pages those are, all stay.
void release_mapped_pages(uintptr_t low, uintptr_t high) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uintptr_t first = (low + page - 1) / page, end = high / page;
    int map = first < end ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    if (map < 0)
        return;
    for (; first < end; first += BATCH_PAGES)
        release_batch(map, first, end - first < BATCH_PAGES ? end - first : BATCH_PAGES, page);
    close(map);
}
