// A program: one graph's names and numbering, the code that serves it, and what its runs keep.
#pragma once

#include "jit/cache.h"
#include "jit/compile/planning.h"
#include "jit/run/prepared.h"
#include "jit/run/stamps.h"

struct program {
    struct context context;
    struct snapshot *snapshot;
    struct cache *cache;
    struct settings settings;
    const struct graph *primitives; // for running without code; may be NULL if there is code

    // `ended` publishes these.
    struct compiled *compiled; // NULL for the engines that generate no code, and after a failure
    struct outcome outcome;
    struct rewrite_list rewrites;
    struct context ending; // holds `rewrites`, and the error of a compile in the background
    atomic_bool ended;
    atomic_uint generation; // of the process in which that compile runs

    // Lists that only grow, so that runs read them without a lock.
    _Atomic(struct frame *) frames;
    _Atomic(struct variant *) variants;
    struct prepared_store prepared; // for its variants too
    struct last_address *addresses; // of each input, with `pack_constants`
};

// `start` is when the caller began, by process_milliseconds(). NULL on an error.
struct program *program_create(struct context *context, struct snapshot *snapshot,
                               struct cache *cache, const struct settings *settings, double start);
// Waits for a compile in the background, so that the host is not called back afterwards.
void program_release(struct program *program);

bool program_is_ready(struct program *program);
void program_wait(struct program *program);

// The code, or NULL if there is none yet.
static inline const struct compiled *program_code(struct program *program) {
    return atomic_load_explicit(&program->ended, memory_order_acquire) || program_is_ready(program)
               ? program->compiled
               : NULL;
}

// The steps that every run executes.
int program_kernel_count(const struct compiled *compiled);
