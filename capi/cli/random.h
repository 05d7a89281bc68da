// Made-up values for the inputs that the user does not give.
#pragma once

#include "capi/cli/scope.h"

// The values follow from the seed and the port's name, type, shape and role alone.
void fill_randomly(const jit_port *port, uint64_t seed, const jit_tensor *tensor);
