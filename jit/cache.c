#include "jit/cache.h"

#include "jit/compile.h"
#include "jit/host/hash_table.h"
#include "jit/host/memory.h"
#include "jit/host/process.h"

struct slot_key {
    struct digest graph, request;
};

struct slot {
    struct slot_key key;
    struct compiled *compiled; // NULL while a thread compiles it
    unsigned generation;       // of the process that that thread is in
    UT_hash_handle hh;
    struct slot *prev, *next;
};

struct cache *cache_create(struct context *context, int max_programs, struct disk disk) {
    size_t folder_size = disk.folder ? strlen(disk.folder) + 1 : 0;
    struct cache *cache = heap_zeroed(context, sizeof *cache + folder_size);
    if (disk.folder)
        disk.folder = memcpy(cache + 1, disk.folder, folder_size);
    *cache = (struct cache){1, max_programs, disk, LOADER_INITIALIZER};
    return cache;
}

struct cache *cache_default(void) {
    static struct cache cache = {1, DEFAULT_MAX_PROGRAMS, .loader = LOADER_INITIALIZER};
    return &cache;
}

struct cache *cache_retain(struct cache *cache) {
    cache->references++;
    return cache;
}

void cache_release(struct cache *cache) {
    if (!cache || !was_last_reference(&cache->references))
        return;
    cache_shrink(cache, 0);
    loader_destroy(&cache->loader);
    heap_free(cache);
}

static void remove_slot(struct cache *cache, struct slot *slot) {
    HASH_DELETE(hh, cache->slots, slot); // NOLINT(clang-analyzer-core.NullDereference): it is there
    heap_free(slot);
}

static struct compiled *evict_one(struct cache *cache, int keep) {
    struct compiled *evicted = NULL;
    process_lock();
    struct slot *oldest = cache->by_age;
    if (oldest && cache->counts.programs > (uint64_t)keep) {
        evicted = oldest->compiled;
        DL_DELETE(cache->by_age, oldest);
        remove_slot(cache, oldest);
        cache->counts.programs--;
    }
    process_unlock();
    return evicted;
}

void cache_shrink(struct cache *cache, int keep) {
    for (struct compiled *evicted; (evicted = evict_one(cache, keep));)
        compiled_release(evicted);
}

struct cache_counts cache_counts(struct cache *cache) {
    process_lock();
    struct cache_counts counts = cache->counts;
    process_unlock();
    return counts;
}

struct lookup {
    struct cache *cache;
    struct compile_job job;
    struct slot_key key;
    double clock;
};

static struct lookup begin_lookup(struct context *context, struct cache *cache,
                                  struct snapshot *snapshot, const struct settings *settings,
                                  struct outcome *outcome) {
    double clock = process_milliseconds();
    const char *request = request_lines(context, snapshot->graph, settings);
    return (struct lookup){
        cache,
        {snapshot, settings, request, NULL, &cache->disk, &cache->loader, outcome},
        {snapshot->form.digest, digest_of(string_bytes(request))},
        clock};
}

// With the lock held. A compile that a fork() cut short is forgotten.
static struct slot *find_slot(const struct lookup *lookup) {
    struct slot *slot = NULL;
    HASH_FIND(hh, lookup->cache->slots, &lookup->key, sizeof lookup->key, slot);
    if (!slot || slot->compiled || slot->generation == process_generation())
        return slot;
    remove_slot(lookup->cache, slot);
    return NULL;
}

struct snapshot *cache_snapshot(struct context *context, struct cache *cache,
                                const struct graph *graph, const struct settings *settings) {
    struct canonical_form form = canonical_form(context, graph);
    const char *request = request_lines(context, graph, settings);
    if (failed(context))
        return NULL;
    process_lock();
    const struct slot *slot =
        find_slot(&(struct lookup){cache, .key = {form.digest, digest_of(string_bytes(request))}});
    struct snapshot *kept =
        slot && slot->compiled ? snapshot_retain(slot->compiled->snapshot) : NULL;
    process_unlock();
    if (kept && snapshot_describes(kept, graph, &form))
        return kept;
    snapshot_release(kept);
    return snapshot_take(context, graph);
}

// With the lock held.
static struct compiled *use_slot(struct cache *cache, struct slot *slot) {
    DL_DELETE(cache->by_age, slot);
    DL_APPEND(cache->by_age, slot);
    cache->counts.memory_hits++;
    return compiled_retain(slot->compiled);
}

// With the lock held. NULL if memory runs out.
static struct slot *claim_slot(const struct lookup *lookup) {
    struct slot *slot = heap_allocate(sizeof *slot);
    if (!slot)
        return NULL;
    *slot = (struct slot){lookup->key, NULL, process_generation()};
    HASH_ADD(hh, lookup->cache->slots, key, sizeof slot->key, slot);
    if (slot->hh.tbl)
        return slot;
    heap_free(slot);
    return NULL;
}

// The digests only find a candidate. Releases it unless its full key is the one that was asked for.
static struct compiled *confirm(struct lookup *lookup, struct compiled *found) {
    const struct compile_job *job = &lookup->job;
    if (found && (!bytes_equal(found->snapshot->form.bytes, job->snapshot->form.bytes) ||
                  strcmp(found->request, job->request) != 0)) {
        compiled_release(found);
        found = NULL;
    }
    if (found)
        job->outcome->origin = ORIGIN_MEMORY;
    lap(&lookup->clock, &job->outcome->lookup_ms);
    return found;
}

struct compiled *cache_find(struct context *context, struct cache *cache, struct snapshot *snapshot,
                            const struct settings *settings, struct outcome *outcome) {
    struct lookup lookup = begin_lookup(context, cache, snapshot, settings, outcome);
    process_lock();
    struct slot *slot = find_slot(&lookup);
    struct compiled *found = slot && slot->compiled ? use_slot(cache, slot) : NULL;
    process_unlock();
    return confirm(&lookup, found);
}

// How the request differs from the latest one for the same graph, or NULL.
static const char *near_miss(struct context *context, const struct lookup *lookup) {
    char other[1024] = "";
    process_lock();
    for (const struct slot *slot = lookup->cache->by_age; slot; slot = slot->next)
        if (memcmp(&slot->key.graph, &lookup->key.graph, sizeof slot->key.graph) == 0)
            strncpy(other, slot->compiled->request, sizeof other - 1);
    process_unlock();
    return *other ? differing_lines(context, lookup->job.request, other) : NULL;
}

// After a failure, each thread that waited compiles in turn, and so gets its own error.
static void publish(const struct lookup *lookup, struct slot *slot, struct compiled *compiled) {
    struct cache *cache = lookup->cache;
    const struct outcome *outcome = lookup->job.outcome;
    process_lock();
    if (compiled) {
        *(outcome->origin == ORIGIN_DISK ? &cache->counts.disk_hits : &cache->counts.misses) += 1;
        cache->counts.kernels_compiled += (uint64_t)outcome->kernels_compiled;
        cache->counts.kernels_reused += (uint64_t)outcome->kernels_reused;
    }
    if (slot && compiled) {
        slot->compiled = compiled_retain(compiled);
        DL_APPEND(cache->by_age, slot);
        cache->counts.programs++;
    } else if (slot) {
        remove_slot(cache, slot);
    }
    process_wake();
    process_unlock();
    cache_shrink(cache, cache->max_programs);
}

struct compiled *cache_obtain(struct context *context, struct cache *cache,
                              struct snapshot *snapshot, const struct settings *settings,
                              struct outcome *outcome) {
    struct lookup lookup = begin_lookup(context, cache, snapshot, settings, outcome);
    if (log_wants(&settings->logger, LOG_INFO))
        lookup.job.memory_near_miss = near_miss(context, &lookup);

    process_lock();
    struct slot *slot = NULL;
    while ((slot = find_slot(&lookup)) && !slot->compiled)
        process_wait();
    struct compiled *compiled = slot ? use_slot(cache, slot) : NULL;
    struct slot *claim = slot ? NULL : claim_slot(&lookup);
    process_unlock();
    if (!compiled && !claim)
        return fail(context, FAILURE_MEMORY, "out of memory");

    compiled = confirm(&lookup, compiled);
    if (!compiled) {
        compiled = compile_or_load(context, &lookup.job);
        publish(&lookup, claim, compiled);
    }
    return compiled;
}
