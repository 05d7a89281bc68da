// One arena and one sticky error for each piece of work.
//
// Allocation never returns NULL: when memory runs out, control returns to the innermost
// context_guard(). Work that keeps all of its memory here therefore cannot leak.
#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// The values are those of the public jit_status.
enum failure {
    FAILURE_NONE,
    FAILURE_INVALID,
    FAILURE_UNSUPPORTED,
    FAILURE_MEMORY,
    FAILURE_LIMIT,
    FAILURE_IO,
    FAILURE_MISMATCH,
    FAILURE_INTERNAL,
};

struct table {
    struct table_entry *entries;
};

struct context {
    struct arena_block *blocks;
    jmp_buf *escape;
    struct table interned; // dims and attributes
    const char *place;     // such as "model.gf:3:7"; starts every message while it is set
    bool derives_sizes;    // dims are a schedule's, to which the limits on a graph's do not apply
    enum failure failure;
    char message[1024];
};

// A zeroed context is ready for use. Releasing one frees its memory and keeps its error.
void context_release(struct context *context);

// Runs `work`, and tells whether the context is still free of errors. Guards nest.
bool context_guard(struct context *context, void (*work)(void *data), void *data);

// Records an error, unless there is one already. Returns NULL, for `return fail(...)`.
void *fail(struct context *context, enum failure failure, const char *format, ...)
    PRINTF_LIKE(3, 4);

// Records an error and leaves the innermost guard at once.
_Noreturn void abandon(struct context *context, enum failure failure, const char *format, ...)
    PRINTF_LIKE(3, 4);

static inline bool failed(const struct context *context) {
    return context->failure != FAILURE_NONE;
}

// Forgets the error, for work that only asks whether something can be built.
void context_recover(struct context *context);

// Zeroed memory, aligned for any type.
void *allocate(struct context *context, size_t count, size_t size);
void *duplicate(struct context *context, const void *bytes, size_t size);
// NULL for NULL.
const char *duplicate_text(struct context *context, const char *text);
char *formatted(struct context *context, const char *format, ...) PRINTF_LIKE(2, 3);

#define NEW(context, type, count) ((type *)allocate(context, (size_t)(count), sizeof(type)))

// A growing array in the arena. A zeroed list is empty.
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }

#define PUSH(context, list, ...)                                                                   \
    do {                                                                                           \
        __typeof__(*(list).items) pushed_item = (__VA_ARGS__);                                     \
        (list).items = (__typeof__((list).items))list_reserve(                                     \
            context, (void *)(list).items, (list).count, &(list).capacity, sizeof(pushed_item));   \
        (list).items[(list).count++] = pushed_item;                                                \
    } while (0)

void *list_reserve(struct context *context, void *items, int count, int *capacity, size_t size);

// Growing text in the arena. A zeroed one is empty.
struct text {
    char *bytes;
    size_t length, capacity;
};

void append(struct context *context, struct text *text, const char *format, ...) PRINTF_LIKE(3, 4);
void append_bytes(struct context *context, struct text *text, const void *data, size_t size);

static inline const char *text_string(const struct text *text) {
    return text->bytes ? text->bytes : "";
}

// A map from bytes, which are copied, to pointers. A zeroed table is empty.
void *table_find(const struct table *table, const void *key, size_t size);
// The key's value, to read or set. It is NULL for a new key, and its address never changes.
void **table_slot(struct context *context, struct table *table, const void *key, size_t size);
int table_count(const struct table *table);
// Visits the keys whose value is not NULL, oldest first.
void table_visit_keys(const struct table *table,
                      void (*visit)(const void *key, size_t size, void *data), void *data);
