// What the fuzz targets share. A target aborts when it finds a fault that no sanitizer would see.
#pragma once

#include <gradfuse/jit.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void insist(bool holds, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "expected %s; the last error is: %s\n", what, jit_last_error());
    abort();
}

// Any input may be refused, but with a message, and never as a fault of the library's own.
static inline bool accepted(jit_status status) {
    insist(status != JIT_ERROR_INTERNAL, "no internal error");
    insist(status == JIT_OK || *jit_last_error(), "a message");
    return status == JIT_OK;
}

// Reads a graph. If that works, it must print as text that reads back, and it goes on through the
// passes and the schedules.
void exercise_graph(const jit_rules *rules, const char *text, size_t size);
