// The first error, and leaving work that cannot go on.
#include "ir/context.h"

#include <stdarg.h>
#include <stdio.h>

bool context_guard(struct context *context, void (*work)(void *data), void *data) {
    jmp_buf escape;
    jmp_buf *outer = context->escape;
    context->escape = &escape;
    if (setjmp(escape) == 0)
        work(data);
    context->escape = outer;
    return !failed(context);
}

PRINTF_LIKE(3, 0)
static void record(struct context *context, enum failure failure, const char *format,
                   va_list arguments) {
    if (failed(context))
        return;
    context->failure = failure;
    int length = 0;
    if (context->place)
        length = snprintf(context->message, sizeof context->message, "%.400s: ", context->place);
    vsnprintf(context->message + length, sizeof context->message - (size_t)length, format,
              arguments);
}

void *fail(struct context *context, enum failure failure, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(context, failure, format, arguments);
    va_end(arguments);
    return NULL;
}

void abandon(struct context *context, enum failure failure, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(context, failure, format, arguments);
    va_end(arguments);
    longjmp(*context->escape, 1);
}

void context_recover(struct context *context) {
    context->failure = FAILURE_NONE;
    context->message[0] = '\0';
}
