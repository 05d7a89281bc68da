#include "ir/tensor.h"

#include "ir/heap.h"

#include <string.h>
#include <sys/mman.h>

struct storage {
    _Alignas(HEAP_ALIGNMENT) int references;
};

struct tensor tensor_wrap(enum dtype dtype, int rank, const int64_t *shape, const int64_t *strides,
                          void *data) {
    struct tensor tensor = {.dtype = dtype, .rank = rank, .data = data};
    uint64_t dense = 1; // may wrap in an empty tensor, where it is never used
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = strides ? strides[axis] : (int64_t)dense;
        dense *= (uint64_t)shape[axis];
    }
    return tensor;
}

// Otherwise page faults are a third of the time on large graphs.
static void prefer_huge_pages(char *memory, size_t bytes) {
    const size_t huge_page = 2 << 20;
    size_t skipped = -(uintptr_t)memory % huge_page;
    if (bytes >= 16 * huge_page)
        (void)madvise(memory + skipped, (bytes - skipped) / huge_page * huge_page, MADV_HUGEPAGE);
}

bool tensor_create(struct context *context, enum dtype dtype, int rank, const int64_t *shape,
                   struct tensor *tensor) {
    int64_t bits = dtype_table[dtype].bits;
    for (int axis = 0; axis < rank; axis++)
        bits = shape[axis] == 0 ? 0 : bits;
    for (int axis = 0; axis < rank; axis++) {
        if (__builtin_mul_overflow(bits, shape[axis], &bits))
            return fail(context, FAILURE_LIMIT, "the size of a tensor overflows 64 bits");
    }
    size_t bytes = ((size_t)bits + 7) / 8;
    struct storage *storage = heap_allocate(sizeof *storage + bytes);
    if (!storage)
        return fail(context, FAILURE_MEMORY, "cannot allocate %zu bytes for a tensor", bytes);
    prefer_huge_pages((char *)storage, bytes);
    storage->references = 1;
    *tensor = tensor_wrap(dtype, rank, shape, NULL, memset(storage + 1, 0, bytes));
    tensor->storage = storage;
    return true;
}

struct tensor tensor_share(const struct tensor *tensor) {
    if (tensor->storage)
        tensor->storage->references++;
    return *tensor;
}

void tensor_release(struct tensor *tensor) {
    if (tensor->storage && --tensor->storage->references == 0)
        heap_free(tensor->storage);
    *tensor = (struct tensor){0};
}

int64_t tensor_elements(const struct tensor *tensor) {
    uint64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (uint64_t)tensor->shape[axis];
    return (int64_t)count;
}

// How many elements lie at even steps along the last axes, and that step.
static int64_t even_run(const struct tensor *tensor, int64_t *step) {
    int64_t length = 1;
    *step = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (length == 1)
            *step = tensor->strides[axis];
        else if (tensor->shape[axis] != 1 && tensor->strides[axis] != *step * length)
            break;
        length *= tensor->shape[axis];
    }
    return length;
}

bool tensor_is_dense(const struct tensor *tensor) {
    int64_t step, count = tensor_elements(tensor);
    return count <= 1 || (even_run(tensor, &step) == count && step == 1);
}

struct tensor tensor_permuted(const struct tensor *tensor, const int *order) {
    struct tensor view = *tensor;
    view.storage = NULL;
    for (int axis = 0; axis < tensor->rank; axis++) {
        view.shape[axis] = tensor->shape[order[axis]];
        view.strides[axis] = tensor->strides[order[axis]];
    }
    return view;
}

static int64_t address(const struct tensor *tensor, int64_t position) {
    int64_t index = tensor->offset;
    for (int axis = tensor->rank - 1; axis >= 0 && position != 0; axis--) {
        index += position % tensor->shape[axis] * tensor->strides[axis];
        position /= tensor->shape[axis];
    }
    return index;
}

// Moves elements into `read`, or else out of `written`.
static void transfer(const struct tensor *tensor, int64_t first, int count, union scalar *read,
                     const union scalar *written) {
    int64_t step, run = count ? even_run(tensor, &step) : 0;
    for (int done = 0; done < count;) {
        int64_t left = run - (first + done) % run, index = address(tensor, first + done);
        int length = left < count - done ? (int)left : count - done;
        if (read)
            scalars_load(tensor->dtype, tensor->data, index, step, length, read + done);
        else
            scalars_store(tensor->dtype, tensor->data, index, step, length, written + done);
        done += length;
    }
}

void tensor_read(const struct tensor *tensor, int64_t first, int count, union scalar *values) {
    transfer(tensor, first, count, values, NULL);
}

void tensor_write(const struct tensor *tensor, int64_t first, int count,
                  const union scalar *values) {
    transfer(tensor, first, count, NULL, values);
}

void tensor_read_reals(const struct tensor *tensor, int64_t first, int count,
                       union scalar *values) {
    tensor_read(tensor, first, count, values);
    scalars_cast(tensor->dtype, DTYPE_F64, count, values);
}

static void copy_run(int64_t first, int count, const void *data) {
    const struct tensor *const *pair = data;
    union scalar values[RUN_LENGTH];
    tensor_read(pair[0], first, count, values);
    if (pair[0]->dtype != pair[1]->dtype)
        scalars_cast(pair[0]->dtype, pair[1]->dtype, count, values);
    tensor_write(pair[1], first, count, values);
}

void tensor_copy(const struct tensor *from, const struct tensor *to, int threads) {
    const struct tensor *pair[] = {from, to};
    bool shares_bytes = dtype_table[to->dtype].bits < 8;
    for_each_run(tensor_elements(to), RUN_LENGTH, shares_bytes ? 1 : threads, copy_run,
                 (const void *)pair);
}

void for_each_run(int64_t total, int length, int threads,
                  void (*work)(int64_t first, int count, const void *data), const void *data) {
    enum {
        FEWEST_SHARED_RUNS = 64
    };
    if (threads < 2 || total / length < FEWEST_SHARED_RUNS) {
        for (int64_t first = 0; first < total; first += length)
            work(first, total - first < length ? (int)(total - first) : length, data);
        return;
    }
#pragma omp parallel for num_threads(threads) schedule(guided)
    for (int64_t first = 0; first < total; first += length)
        work(first, total - first < length ? (int)(total - first) : length, data);
}
