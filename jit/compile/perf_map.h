// Names for generated code in `perf`.
#pragma once

#include "jit/compile.h"

// Appends a line for each kernel to /tmp/perf-PID.map. Trouble is logged.
void perf_map_add(const struct compiled *compiled, const struct logger *logger);
