// What a compile is asked for, and what it reports.
#pragma once

#include "ir/context.h"

// The values of these three are those of the public enums.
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

enum log_level {
    LOG_WARNING,
    LOG_INFO,
    LOG_DEBUG,
};

struct logger {
    enum log_level level;
    void (*write)(const struct logger *logger, enum log_level level, const char *message);
    void (*host_function)(void); // for `write` to call; NULL logs nothing
    void *host_data;
};

bool log_wants(const struct logger *logger, enum log_level level);
// Calls the host, so no lock may be held.
void log_message(const struct logger *logger, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

struct settings {
    enum engine engine;
    const char *target, *disable; // either may be NULL
    bool background, pack_constants, perf_map;
    struct logger logger;
};

struct outcome {
    enum origin origin;
    double compile_ms, lookup_ms, rewrite_ms, schedule_ms, emit_ms, load_ms;
    int kernels_compiled, kernels_reused;
};

// Adds the time since `*start` to `*total`, and starts again.
void lap(double *start, double *total);
