// The files of passes/rules, which the build embeds, in the order of their names.
#pragma once

#include <stddef.h>

struct embedded_file {
    const char *name;
    const char *text; // with a NUL after it
    size_t size;
};

// Ends with an entry whose name is NULL.
extern const struct embedded_file embedded_rules[];
