// What a compile is asked for, and what it reports.
#pragma once

#include "jit/host/log.h"

// The values of these two are those of the public enums.
enum engine {
    ENGINE_JIT,
    ENGINE_EVAL,
    ENGINE_REFERENCE,
};

enum origin {
    ORIGIN_MISS,
    ORIGIN_MEMORY,
    ORIGIN_DISK,
};

struct settings {
    enum engine engine;
    const char *target, *disable, *plan; // any may be NULL
    bool background, pack_constants, fixed_constants, perf_map;
    bool warns; // tells the logger what the added rules and the graph asked for in vain
    struct logger logger;
};

struct outcome {
    enum origin origin;
    double compile_ms, lookup_ms, rewrite_ms, schedule_ms, emit_ms, load_ms;
    int kernels_compiled, kernels_reused;
};
