#include "capi/cli/random.h"

#include "capi/cli/tensor.h"

#include <math.h>

struct interval {
    double low, high;
};

// SplitMix64.
static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

static double next_fraction(uint64_t *state) {
    return (double)(next_random(state) >> 11) * 0x1p-53;
}

static double longest_extent(const jit_port *port) {
    double longest = 1;
    for (int axis = 0; axis < port->rank; axis++)
        longest = fmax(longest, (double)port->shape[axis]);
    return longest;
}

// Data is small enough that attention scores neither saturate a softmax nor overflow f16.
static struct interval float_interval(const jit_port *port) {
    switch (port->role) {
    case JIT_ROLE_POSITIVE:
        return (struct interval){0.5, 1.5};
    case JIT_ROLE_STEP: // brings 8-bit codes to about 1
        return (struct interval){0.5 / 128, 1.5 / 128};
    case JIT_ROLE_PROBABILITY:
        return (struct interval){0.1, 0.3};
    case JIT_ROLE_FILL: // closes a score, yet leaves a row with no open score finite
        return (struct interval){-1e4, -1e4};
    case JIT_ROLE_STATISTIC: // as if there were about as many keys as queries
        return (struct interval){log(longest_extent(port)), log(longest_extent(port)) + 1};
    case JIT_ROLE_INDEX:
        return (struct interval){1, 4};
    default:
        return (struct interval){-0.5, 0.5};
    }
}

// Both ends are included.
static struct interval integer_interval(const jit_port *port, int64_t count) {
    long double low = 0, high = 0;
    integer_range(port->dtype, &low, &high);
    if (port->dtype == JIT_BOOL)
        return (struct interval){0, 1};
    if (port->role == JIT_ROLE_DATA) // narrow integers are quantised codes
        return jit_dtype_bits(port->dtype) <= 8 ? (struct interval){(double)low, (double)high}
                                                : (struct interval){0, 7};
    if (port->index_limit != JIT_UNBOUND) // no more than f32 and the type can count
        return (struct interval){0,
                                 fmin(fmin((double)port->index_limit - 1, 0x1p24), (double)high)};
    // Lone lengths are all equal, so that a mask anchored by their difference closes no row.
    return count == 1 ? (struct interval){3, 3} : (struct interval){1, 4};
}

void fill_randomly(const jit_port *port, uint64_t seed, const jit_tensor *tensor) {
    uint64_t state = next_random(&seed);
    for (const char *letter = port->name; *letter; letter++)
        state = next_random(&state) ^ (unsigned char)*letter;

    struct scope scope = {0};
    jit_tensor staged = create_dense(&scope, tensor, JIT_F32);
    int64_t count = element_count(tensor);
    bool whole = !is_float(port->dtype);
    struct interval interval = whole ? integer_interval(port, count) : float_interval(port);
    double width = interval.high - interval.low + whole;
    for (int64_t i = 0; i < count; i++) {
        double offset = width * next_fraction(&state);
        ((float *)staged.data)[i] = (float)(interval.low + (whole ? (int)offset : offset));
    }
    store_values(&staged, tensor);
    scope_release(&scope);
}
