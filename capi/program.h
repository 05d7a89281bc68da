// The handles for caches and programs are the engine's own structs.
#pragma once

#include "capi/status.h"
#include "jit/program.h"

static inline struct cache *cache_of(jit_cache *cache) {
    return cache ? (struct cache *)cache : cache_default();
}

// What runs change in a program is made for sharing, so a const handle may reach it.
static inline struct program *program_of(const jit_program *program) {
    return (struct program *)program;
}
