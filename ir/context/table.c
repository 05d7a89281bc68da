// uthash over the arena.
#include "ir/context.h"

#include <limits.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

// Running out of memory while the buckets grow must leave the table whole, so uthash sees a NULL.
#define HASH_NONFATAL_OOM 1
#define uthash_malloc(size) allocate_or_null(context, size)
#define uthash_free(memory, size) ((void)0)
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)XXH3_64bits(key, size))
#include <uthash.h>

struct table_entry {
    UT_hash_handle hh;
    void *value;
    char key[];
};

struct request {
    struct context *context;
    size_t size;
    void *memory;
};

static void serve(void *data) {
    struct request *request = data;
    request->memory = allocate(request->context, request->size, 1);
}

static void *allocate_or_null(struct context *context, size_t size) {
    struct request request = {context, size, NULL};
    context_guard(context, serve, &request);
    return request.memory;
}

static struct table_entry *find_entry(const struct table *table, const void *key, size_t size) {
    struct table_entry *entry = NULL;
    HASH_FIND(hh, table->entries, key, size, entry);
    return entry;
}

void *table_find(const struct table *table, const void *key, size_t size) {
    struct table_entry *entry = find_entry(table, key, size);
    return entry ? entry->value : NULL;
}

void **table_slot(struct context *context, struct table *table, const void *key, size_t size) {
    if (size > UINT_MAX)
        abandon(context, FAILURE_LIMIT, "a value of %zu bytes is over the limit of 4 GiB", size);
    struct table_entry *entry = find_entry(table, key, size);
    if (entry)
        return &entry->value;

    entry = allocate(context, sizeof *entry + size, 1);
    if (size)
        memcpy(entry->key, key, size);
    HASH_ADD_KEYPTR(hh, table->entries, entry->key, size, entry);
    if (!entry->hh.tbl)
        abandon(context, FAILURE_MEMORY, "out of memory");
    return &entry->value;
}

int table_count(const struct table *table) {
    return (int)HASH_COUNT(table->entries);
}

void table_visit_keys(const struct table *table,
                      void (*visit)(const void *key, size_t size, void *data), void *data) {
    for (const struct table_entry *entry = table->entries; entry; entry = entry->hh.next)
        if (entry->value)
            visit(entry->key, entry->hh.keylen, data);
}
