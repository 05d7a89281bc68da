// Maps kernels' objects into memory with LLVM's ORC. A kernel is loaded once however many programs
// use it, and is unmapped when the last of them goes.
#pragma once

#include "codegen/emit.h"
#include "ir/hash.h"

#include <pthread.h>

// Start it as LOADER_INITIALIZER.
struct loader {
    pthread_mutex_t lock; // held only inside process_use_library(), so never across a fork()
    struct LLVMOrcOpaqueLLJIT *jit;
    struct loaded *kernels;
};

#define LOADER_INITIALIZER {.lock = PTHREAD_MUTEX_INITIALIZER}

struct code {
    struct bytes key, archive;
    uintptr_t entry; // a kernel_entry
    struct text_section {
        uintptr_t start;
        size_t size;
    } sections[MAX_CODEGEN_UNITS]; // the machine code of each object
    int section_count;
};

// Adds to a kernel's archive, which holds the object of each codegen unit after its size.
void loader_archive(struct context *context, struct text *archive, struct bytes object);

// The name of the entry in the archive for that key.
const char *loader_symbol(struct context *context, struct bytes key);

// The loaded kernel with that key, for the caller to release. If there is none, loads `archive`, or
// gives NULL if that has no data. NULL on an error too.
const struct code *loader_obtain(struct context *context, struct loader *loader, struct bytes key,
                                 struct bytes archive);
// Skips NULL items.
void loader_release(struct loader *loader, const struct code *const *codes, int64_t count);
// Once every kernel has been released.
void loader_destroy(struct loader *loader);
