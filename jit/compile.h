// From a graph to loaded code, by way of the disk cache where that has it.
#pragma once

#include "jit/cache/disk.h"
#include "jit/cache/snapshot.h"
#include "jit/compile/executable.h"
#include "jit/compile/loader.h"

// An executable with its kernels loaded. It never changes, and is shared by counting.
struct compiled {
    atomic_int references;
    struct snapshot *snapshot; // retained: its form and `request` are the full key
    const char *request;
    struct loader *loader;
    struct executable executable;
    const struct code **codes; // of each kernel
    kernel_entry *entries;
};

struct compile_job {
    struct snapshot *snapshot;
    const struct settings *settings;
    const char *request;          // its request_lines()
    const char *memory_near_miss; // how a program in memory differs, for the log; may be NULL
    const struct disk *disk;
    struct loader *loader; // must outlive the result
    struct outcome *outcome;
};

// NULL on an error. It never abandons the work of `context`, and keeps no memory there.
struct compiled *compile_or_load(struct context *context, const struct compile_job *job);

struct compiled *compiled_retain(struct compiled *compiled);
// Accepts NULL.
void compiled_release(struct compiled *compiled);
