#include "capi/cli/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool is_float(jit_dtype dtype) {
    const char *name = jit_dtype_name(dtype);
    return name[0] == 'f' || strncmp(name, "bf", 2) == 0;
}

void integer_range(jit_dtype dtype, long double *low, long double *high) {
    long double values = dtype == JIT_BOOL ? 2 : ldexpl(1, jit_dtype_bits(dtype));
    *low = jit_dtype_name(dtype)[0] == 's' ? -values / 2 : 0;
    *high = *low + values - 1;
}

// Saturates, so that what overflows cannot be allocated.
int64_t element_count(const jit_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (__builtin_mul_overflow(count, tensor->shape[axis], &count))
            count = INT64_MAX;
    }
    return count;
}

static size_t bytes_for(jit_dtype dtype, int64_t count) {
    size_t bits = 0;
    if (__builtin_mul_overflow(count, jit_dtype_bits(dtype), &bits))
        return SIZE_MAX;
    return bits / 8 + (bits % 8 != 0);
}

size_t byte_count(const jit_tensor *tensor) {
    return bytes_for(tensor->dtype, element_count(tensor));
}

static const char *list_text(struct scope *scope, const int64_t *numbers, int count) {
    const char *text = "";
    for (int i = 0; i < count; i++)
        text = scope_format(scope, "%s%s%" PRId64, text, i ? ", " : "", numbers[i]);
    return scope_format(scope, "[%s]", text);
}

const char *type_text(struct scope *scope, const jit_tensor *tensor) {
    return scope_format(scope, "%s%s", jit_dtype_name(tensor->dtype),
                        list_text(scope, tensor->shape, tensor->rank));
}

const char *coordinates_text(struct scope *scope, const jit_tensor *tensor, int64_t element) {
    int64_t position[JIT_MAX_RANK] = {0};
    for (int axis = tensor->rank - 1; axis >= 0 && tensor->shape[axis] > 0; axis--) {
        position[axis] = element % tensor->shape[axis];
        element /= tensor->shape[axis];
    }
    return list_text(scope, position, tensor->rank);
}

// How many elements lie before the first, and how many in all, gaps included. False on overflow.
static bool measure_span(const jit_tensor *tensor, int64_t *before, int64_t *span) {
    *before = 0;
    *span = element_count(tensor);
    if (!tensor->strides || *span == 0)
        return true;
    int64_t low = 0, high = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = 0;
        int64_t *end = tensor->strides[axis] < 0 ? &low : &high;
        if (__builtin_mul_overflow(tensor->shape[axis] - 1, tensor->strides[axis], &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return false;
    }
    low -= low & 1; // the first element of a 4-bit tensor starts a byte
    return !__builtin_sub_overflow(0, low, before) && !__builtin_sub_overflow(high, low, span);
}

static void give_memory(struct scope *scope, jit_tensor *tensor, const char *name) {
    enum {
        HUGE_PAGE = 2 << 20
    };
    int64_t before = 0, span = 0;
    size_t size = measure_span(tensor, &before, &span) ? bytes_for(tensor->dtype, span) : SIZE_MAX;
    if (size == SIZE_MAX)
        stop(EXIT_BAD_INPUT, "the size of %s, %s, overflows", name, type_text(scope, tensor));

    // The mapping is lazy, so gaps are free; touching more than the machine has would be fatal.
    size_t touched = byte_count(tensor) < size ? byte_count(tensor) : size;
    size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    char *memory = touched < installed ? scope_map(scope, size) : NULL;
    if (!memory)
        stop(EXIT_BAD_INPUT, "out of memory: cannot allocate %zu bytes for %s, %s", size, name,
             type_text(scope, tensor));
    if (touched == size && size >= 2 * (size_t)HUGE_PAGE)
        madvise(memory, size, MADV_HUGEPAGE);
    tensor->data = memory + bytes_for(tensor->dtype, before);
}

jit_tensor create_tensor(struct scope *scope, const jit_port *port) {
    jit_port *kept = NEW(scope, jit_port, 1);
    *kept = *port;
    jit_tensor tensor = {NULL, kept->dtype, kept->rank, kept->shape, kept->strides};
    give_memory(scope, &tensor, scope_format(scope, "'%s'", port->name));
    return tensor;
}

jit_tensor create_dense(struct scope *scope, const jit_tensor *like, jit_dtype dtype) {
    jit_tensor tensor = {NULL, dtype, like->rank, like->shape, NULL};
    give_memory(scope, &tensor, "a copy of a tensor");
    return tensor;
}

jit_tensor dense_copy(struct scope *scope, const jit_tensor *tensor, jit_dtype dtype) {
    jit_tensor copy = create_dense(scope, tensor, dtype);
    require(jit_tensor_copy(tensor, &copy));
    return copy;
}

// No two elements meet if each axis steps past all that the axes of smaller stride reach.
bool may_overlap_itself(const jit_tensor *tensor) {
    if (!tensor->strides || element_count(tensor) == 0)
        return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 1)
            continue;
        int64_t stride = llabs(tensor->strides[axis]), reach = 0;
        for (int other = 0; other < tensor->rank; other++) {
            if (other != axis && tensor->shape[other] > 1 &&
                llabs(tensor->strides[other]) <= stride)
                reach += (tensor->shape[other] - 1) * llabs(tensor->strides[other]);
        }
        if (stride <= reach)
            return true;
    }
    return false;
}

// The library copies only to elements that lie apart, so `to` is cut into slices that do.
static void store_slices(jit_tensor from, jit_tensor to) {
    if (!may_overlap_itself(&to)) {
        require(jit_tensor_copy(&from, &to));
        return;
    }
    int bits = jit_dtype_bits(to.dtype);
    if (to.shape[0] > 1 && to.strides[0] * bits % 8 != 0)
        stop(EXIT_BAD_INPUT, "cannot fill a 4-bit input whose strides overlap and are odd");
    for (int64_t i = 0; i < to.shape[0]; i++) {
        char *source = (char *)from.data + i * from.strides[0] * jit_dtype_bits(from.dtype) / 8;
        char *target = (char *)to.data + i * to.strides[0] * bits / 8;
        store_slices(
            (jit_tensor){source, from.dtype, from.rank - 1, from.shape + 1, from.strides + 1},
            (jit_tensor){target, to.dtype, to.rank - 1, to.shape + 1, to.strides + 1});
    }
}

void store_values(const jit_tensor *from, const jit_tensor *to) {
    int64_t shape[JIT_MAX_RANK], strides[JIT_MAX_RANK], dense_stride = 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        bool repeats = to->strides && to->strides[axis] == 0 && to->shape[axis] > 1;
        shape[axis] = repeats ? 1 : to->shape[axis];
        strides[axis] = from->strides ? from->strides[axis] : dense_stride;
        dense_stride *= to->shape[axis];
    }
    store_slices((jit_tensor){from->data, from->dtype, to->rank, shape, strides},
                 (jit_tensor){to->data, to->dtype, to->rank, shape, to->strides});
}
