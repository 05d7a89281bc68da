// What generated code calls to reach a CPU's matrix unit.
#pragma once

#include "codegen/emit.h"

// By oneDNN, on the calling thread.
library_product multiply_by_library;
