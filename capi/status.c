#include "capi/status.h"

#include "ir/heap.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

SAME_VALUE(FAILURE_INTERNAL, JIT_ERROR_INTERNAL);

// No struct will grow this far, so a larger size was never set.
enum {
    MAX_STRUCT_SIZE = 4096
};

static _Thread_local char last_error[sizeof((struct context *)NULL)->message];
static _Thread_local unsigned errors;

const char *jit_version(void) {
    return GRADFUSE_VERSION;
}

const char *jit_last_error(void) {
    return last_error;
}

void jit_text_release(char *text) {
    heap_free(text);
}

jit_status refuse(jit_status status, const char *format, ...) {
    // An argument may be the last error itself.
    char message[sizeof last_error];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error, message, strlen(message) + 1);
    errors++;
    return status;
}

jit_status jit_set_error(jit_status status, const char *message) {
    REQUIRE(message);
    return refuse(status, "%s", message);
}

unsigned error_count(void) {
    return errors;
}

const char *error_since(unsigned count) {
    return errors != count ? last_error : "it returned an error of its own";
}

jit_status status_of(const struct context *context) {
    return failed(context) ? refuse((jit_status)context->failure, "%s", context->message) : JIT_OK;
}

struct guarded {
    struct context *context;
    guarded_work work;
    void *data;
};

static void call_guarded(void *data) {
    struct guarded *guarded = data;
    guarded->work(guarded->context, guarded->data);
}

jit_status run_guarded_in(struct context *context, guarded_work work, void *data) {
    const char *place = context->place;
    context_guard(context, call_guarded, &(struct guarded){context, work, data});
    jit_status status = status_of(context);
    context_recover(context);
    context->place = place;
    return status;
}

jit_status run_guarded(guarded_work work, void *data) {
    struct context context = {0};
    jit_status status = run_guarded_in(&context, work, data);
    context_release(&context);
    return status;
}

char *text_for_caller(struct context *context, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = heap_allocate(size);
    if (!copy)
        abandon(context, FAILURE_MEMORY, "out of memory for %zu bytes of text", size);
    return memcpy(copy, text, size);
}

jit_status check_sized(const void *theirs, const char *type) {
    size_t size = *(const size_t *)theirs;
    if (size < sizeof size || size > MAX_STRUCT_SIZE || size % sizeof size != 0)
        return refuse(JIT_ERROR_INVALID, "`size` is %zu; expected sizeof(%s)", size, type);
    return JIT_OK;
}

jit_status read_sized(void *ours, size_t size, const void *theirs, const char *type) {
    memset(ours, 0, size);
    if (theirs) {
        size_t their_size = *(const size_t *)theirs;
        jit_status status = check_sized(theirs, type);
        if (status != JIT_OK)
            return status;
        for (size_t i = size; i < their_size; i++)
            if (((const char *)theirs)[i] != 0)
                return refuse(JIT_ERROR_UNSUPPORTED, "%s sets a field that gradfuse %s lacks", type,
                              jit_version());
        memcpy(ours, theirs, their_size < size ? their_size : size);
    }
    *(size_t *)ours = size;
    return JIT_OK;
}

void write_sized_item(void *array, int index, const void *ours, size_t size) {
    size_t their_size = *(const size_t *)array;
    void *theirs = (char *)array + (size_t)index * their_size;
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, their_size < size ? their_size : size);
    *(size_t *)theirs = their_size;
}

jit_status write_sized(void *theirs, const void *ours, size_t size, const char *type) {
    jit_status status = check_sized(theirs, type);
    if (status == JIT_OK)
        write_sized_item(theirs, 0, ours, size);
    return status;
}
