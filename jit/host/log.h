// Messages for the host, which gets them only if it has given a function for them.
#pragma once

#include "ir/context.h"

// The values are those of the public jit_log_level.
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
