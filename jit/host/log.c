#include "jit/host/log.h"

#include <stdarg.h>
#include <stdio.h>

bool log_wants(const struct logger *logger, enum log_level level) {
    return logger->host_function && level <= logger->level;
}

void log_message(const struct logger *logger, enum log_level level, const char *format, ...) {
    if (!log_wants(logger, level))
        return;
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    logger->write(logger, level, message);
}
