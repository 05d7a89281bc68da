// The cache in memory: compiled programs by key, least recently used first out. Threads that ask
// for one key at once wait for one compile.
#pragma once

#include "jit/cache/disk.h"
#include "jit/cache/snapshot.h"
#include "jit/compile/loader.h"

struct compiled;

struct cache_counts {
    uint64_t memory_hits, disk_hits, misses;
    uint64_t kernels_compiled, kernels_reused;
    uint64_t programs;
};

// Shared by counting, since whoever holds a compiled program needs its loader.
struct cache {
    atomic_int references;
    int max_programs;
    struct disk disk;
    struct loader loader;

    // Under the process lock.
    struct slot *slots;  // by key, with those that are being compiled
    struct slot *by_age; // the rest, oldest first
    struct cache_counts counts;
};

enum {
    DEFAULT_MAX_PROGRAMS = 256,
    DEFAULT_MAX_DISK_BYTES = 1 << 30
};

// Copies the folder's name.
struct cache *cache_create(struct context *context, int max_programs, struct disk disk);
// The process's own, which has no disk.
struct cache *cache_default(void);
struct cache *cache_retain(struct cache *cache);
void cache_release(struct cache *cache);

// A snapshot of `graph` for the caller to release. A host that builds one graph again and again
// gets the cached program's, which saves copying the graph. NULL on an error.
struct snapshot *cache_snapshot(struct context *context, struct cache *cache,
                                const struct graph *graph, const struct settings *settings);

// Each gives a compiled program for the caller to release before the cache. The first gives NULL
// unless it is ready in memory; the second gives NULL on an error.
struct compiled *cache_find(struct context *context, struct cache *cache, struct snapshot *snapshot,
                            const struct settings *settings, struct outcome *outcome);
struct compiled *cache_obtain(struct context *context, struct cache *cache,
                              struct snapshot *snapshot, const struct settings *settings,
                              struct outcome *outcome);

// Evicts all but `keep` programs.
void cache_shrink(struct cache *cache, int keep);
struct cache_counts cache_counts(struct cache *cache);
