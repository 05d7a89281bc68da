#include "capi/cli/scope.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

struct holding {
    struct holding *older;
    void *object;
    void (*release)(void *object);
};

struct mapping {
    void *start;
    size_t size;
};

void stop(enum exit_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("gradfuse: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit((int)status);
}

void require(jit_status status) {
    if (status != JIT_OK)
        stop(EXIT_BAD_INPUT, "%s", jit_last_error());
}

static void *present(void *memory) {
    if (!memory)
        stop(EXIT_BAD_INPUT, "out of memory");
    return memory;
}

void scope_release(struct scope *scope) {
    while (scope->newest) {
        struct holding *holding = scope->newest;
        scope->newest = holding->older;
        holding->release(holding->object);
        free(holding);
    }
}

void scope_hold(struct scope *scope, void *object, void (*release)(void *object)) {
    struct holding *holding = present(malloc(sizeof *holding));
    *holding = (struct holding){scope->newest, object, release};
    scope->newest = holding;
}

static void release_text(void *text) {
    jit_text_release(text);
}

const char *scope_text(struct scope *scope, char *text) {
    scope_hold(scope, text, release_text);
    return text ? text : "";
}

void *scope_allocate(struct scope *scope, size_t count, size_t size) {
    void *memory = present(calloc(count ? count : 1, size));
    scope_hold(scope, memory, free);
    return memory;
}

char *scope_format(struct scope *scope, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    scope_hold(scope, present(length < 0 ? NULL : text), free);
    return text;
}

static void unmap(void *object) {
    const struct mapping *mapping = object;
    munmap(mapping->start, mapping->size);
}

void *scope_map(struct scope *scope, size_t size) {
    struct mapping *mapping = NEW(scope, struct mapping, 1);
    mapping->size = size ? size : 1;
    mapping->start = mmap(NULL, mapping->size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping->start == MAP_FAILED)
        return NULL;
    scope_hold(scope, mapping, unmap);
    return mapping->start;
}

void scope_discard_pages(const struct scope *scope) {
    for (const struct holding *each = scope->newest; each; each = each->older) {
        const struct mapping *mapping = each->object;
        if (each->release == unmap)
            madvise(mapping->start, mapping->size, MADV_DONTNEED);
    }
}
