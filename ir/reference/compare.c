#include "ir/compare.h"

#include "ir/heap.h"
#include "ir/reference/reference.h"

#include <math.h>

static double real_of(enum dtype dtype, union scalar value) {
    return dtype_is(dtype, FAMILY_FLOAT) ? value.real : scalar_cast(dtype, DTYPE_F64, value).real;
}

static double gap_between(enum dtype dtype, union scalar expected, union scalar actual) {
    double a = real_of(dtype, expected), b = real_of(dtype, actual);
    // Different 64-bit integers can be one f64.
    if (!dtype_is(dtype, FAMILY_FLOAT))
        return expected.integer == actual.integer ? 0 : fmax(1, fabs(a - b));
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

// `least` is added to every element's slack.
static struct difference compare(const struct tensor *expected, const struct tensor *slack,
                                 double least, const struct tensor *actual) {
    enum dtype dtype = expected->dtype;
    struct difference worst = {0};
    double scale = 0, worst_share = -1;
    union scalar wanted[RUN_LENGTH], found[RUN_LENGTH], slacks[RUN_LENGTH];
    for (int64_t first = 0, total = tensor_elements(expected); first < total; first += RUN_LENGTH) {
        int count = total - first < RUN_LENGTH ? (int)(total - first) : RUN_LENGTH;
        tensor_read(expected, first, count, wanted);
        tensor_read(actual, first, count, found);
        read_slack(slack, first, count, slacks);
        for (int i = 0; i < count; i++) {
            double value = real_of(dtype, wanted[i]), allowed = slacks[i].real + least;
            double gap = gap_between(dtype, wanted[i], found[i]);
            // An element that may be anything is reported last.
            double share = isinf(allowed) ? -0.5 : gap == 0 ? 0 : gap / allowed;
            scale = isfinite(value) && fabs(value) > scale ? fabs(value) : scale;
            if (share > worst_share || (isinf(share) && gap > worst.error)) {
                worst_share = share;
                worst =
                    (struct difference){gap, allowed, first + i, value, real_of(dtype, found[i])};
            }
        }
    }
    bool allowed = difference_is_allowed(&worst);
    worst.error /= scale > 0 ? scale : 1;
    worst.tolerance /= scale > 0 ? scale : 1;
    if (!allowed && difference_is_allowed(&worst)) // the division must not hide a mismatch
        worst.error = nextafter(worst.tolerance, INFINITY);
    return worst;
}

struct difference compare_exactly(const struct tensor *expected, const struct tensor *actual) {
    return compare(expected, &(struct tensor){0}, 0, actual);
}

bool compare_with_reference(const struct interpreter *interpreter, const struct tensor *inputs,
                            const struct tensor *outputs, struct difference *differences) {
    int count = interpreter->graph->outputs.count;
    struct tensor *expected = heap_allocate((2 * (size_t)count + 1) * sizeof *expected);
    if (!expected)
        return fail(interpreter->context, FAILURE_MEMORY, "out of memory");
    struct tensor *slacks = expected + count;
    bool done = walk_graph(interpreter, inputs, expected, slacks);
    for (int i = 0; done && i < count; i++) {
        enum dtype dtype = expected[i].dtype;
        bool may_flush = dtype == DTYPE_F64 || dtype == DTYPE_F32 || dtype == DTYPE_BF16;
        differences[i] =
            compare(&expected[i], &slacks[i], may_flush ? float_smallest(dtype) : 0, &outputs[i]);
        tensor_release(&expected[i]);
        tensor_release(&slacks[i]);
    }
    heap_free(expected);
    return done;
}
