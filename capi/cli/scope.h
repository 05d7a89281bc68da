// How the command fails, and what owns its memory. Any failure ends the process with a message, so
// no other function here reports one to its caller.
#pragma once

#include <gradfuse/jit.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum exit_status {
    EXIT_DONE,
    EXIT_BAD_INPUT,
    EXIT_BAD_USAGE
};

_Noreturn void stop(enum exit_status status, const char *format, ...) PRINTF_LIKE(2, 3);
// Stops with the library's message unless `status` is JIT_OK.
void require(jit_status status);

// A zeroed scope is empty. Releasing it releases what it holds, newest first.
struct scope {
    struct holding *newest;
};

void scope_release(struct scope *scope);
void scope_hold(struct scope *scope, void *object, void (*release)(void *object));
// Takes over text that the library gave, and returns it; "" for NULL.
const char *scope_text(struct scope *scope, char *text);

// Zeroed memory, with room for one item at least.
void *scope_allocate(struct scope *scope, size_t count, size_t size);
char *scope_format(struct scope *scope, const char *format, ...) PRINTF_LIKE(2, 3);
// Zeroed pages that cost nothing until they are touched, or NULL.
void *scope_map(struct scope *scope, size_t size);
// Makes all such pages of the scope zero and free of cost again.
void scope_discard_pages(const struct scope *scope);

#define NEW(scope, type, count) ((type *)scope_allocate(scope, (size_t)(count), sizeof(type)))
