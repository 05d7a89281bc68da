#include "capi/file.h"

#include "capi/status.h"
#include "ir/heap.h"
#include "ir/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_CAPACITY = 64 << 10
};

jit_status refuse_unreadable(const char *path) {
    char cause[128];
    return refuse(JIT_ERROR_IO, "%s: cannot read it: %s", path,
                  strerror_r(errno, cause, sizeof cause));
}

static jit_status refuse_large(const char *path) {
    return refuse(JIT_ERROR_LIMIT, "%s: the file is over the limit of %d MiB", path,
                  TEXT_MAX_BYTES >> 20);
}

static bool grow(struct file_text *text, size_t capacity) {
    char *bytes = heap_allocate(capacity);
    if (bytes && text->size)
        memcpy(bytes, text->bytes, text->size);
    heap_free(text->bytes);
    text->bytes = bytes;
    return bytes != NULL;
}

static jit_status read_all(int file, const char *path, struct file_text *text) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return refuse_unreadable(path);
    if (facts.st_size > TEXT_MAX_BYTES)
        return refuse_large(path);
    for (size_t capacity = 0;;) {
        if (text->size > TEXT_MAX_BYTES)
            return refuse_large(path);
        if (text->size == capacity) {
            capacity = capacity ? 2 * capacity : (size_t)facts.st_size + FIRST_CAPACITY;
            capacity = capacity > TEXT_MAX_BYTES ? TEXT_MAX_BYTES + 1 : capacity;
            if (!grow(text, capacity))
                return refuse(JIT_ERROR_MEMORY, "%s: out of memory for %zu bytes", path, capacity);
        }
        ssize_t count = read(file, text->bytes + text->size, capacity - text->size);
        if (count == 0)
            return JIT_OK;
        if (count > 0)
            text->size += (size_t)count;
        else if (errno != EINTR)
            return refuse_unreadable(path);
    }
}

jit_status read_text_file(const char *path, struct file_text *text) {
    *text = (struct file_text){0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return refuse_unreadable(path);
    jit_status status = read_all(file, path, text);
    close(file);
    return status;
}
