// Text that grows in the arena.
#include "ir/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Makes room for `size` more bytes and a NUL.
static void reserve(struct context *context, struct text *text, size_t size) {
    if (size < text->capacity - text->length)
        return;
    size_t capacity = 2 * text->length + size + 1;
    char *grown = allocate(context, capacity, 1);
    if (text->length)
        memcpy(grown, text->bytes, text->length);
    text->bytes = grown;
    text->capacity = capacity;
}

void append_bytes(struct context *context, struct text *text, const void *data, size_t size) {
    reserve(context, text, size);
    if (size)
        memcpy(text->bytes + text->length, data, size);
    text->length += size;
}

PRINTF_LIKE(3, 0)
static void append_list(struct context *context, struct text *text, const char *format,
                        va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    char usual[256]; // so that most text is formatted only once
    int written = vsnprintf(usual, sizeof usual, format, again);
    va_end(again);
    if (written < 0)
        abandon(context, FAILURE_LIMIT, "a text is too long");

    size_t length = (size_t)written;
    reserve(context, text, length);
    if (length < sizeof usual)
        memcpy(text->bytes + text->length, usual, length + 1);
    else
        vsnprintf(text->bytes + text->length, length + 1, format, arguments);
    text->length += length;
}

void append(struct context *context, struct text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_list(context, text, format, arguments);
    va_end(arguments);
}

char *formatted(struct context *context, const char *format, ...) {
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    append_list(context, &text, format, arguments);
    va_end(arguments);
    return text.bytes;
}

const char *duplicate_text(struct context *context, const char *text) {
    return text ? duplicate(context, text, strlen(text) + 1) : NULL;
}
