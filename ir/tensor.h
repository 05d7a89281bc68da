// Tensors on the host, as the interpreter sees them.
#pragma once

#include "ir/graph.h"
#include "ir/scalar.h"

struct tensor {
    enum dtype dtype;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; // in elements
    void *data;
    int64_t offset;          // of element [0, 0, ...] from `data`, in elements
    struct storage *storage; // counted heap memory; NULL when `data` is someone else's
};

// A view of the caller's memory. NULL `strides` are dense row-major.
struct tensor tensor_wrap(enum dtype dtype, int rank, const int64_t *shape, const int64_t *strides,
                          void *data);
// A dense row-major tensor of zeros. False on an error.
bool tensor_create(struct context *context, enum dtype dtype, int rank, const int64_t *shape,
                   struct tensor *tensor);
// Another reference to the same memory, which must be released too.
struct tensor tensor_share(const struct tensor *tensor);
// Leaves the tensor zeroed, and accepts a zeroed one.
void tensor_release(struct tensor *tensor);

int64_t tensor_elements(const struct tensor *tensor);
bool tensor_is_dense(const struct tensor *tensor);
// A view that holds no reference. Its axis i is axis order[i].
struct tensor tensor_permuted(const struct tensor *tensor, const int *order);

// `count` elements from position `first` of the row-major order, whatever the strides.
void tensor_read(const struct tensor *tensor, int64_t first, int count, union scalar *values);
void tensor_write(const struct tensor *tensor, int64_t first, int count,
                  const union scalar *values);
// Reads and converts to f64.
void tensor_read_reals(const struct tensor *tensor, int64_t first, int count, union scalar *values);

// Between tensors with as many elements, in row-major order, converting as `cast` does.
void tensor_copy(const struct tensor *from, const struct tensor *to, int threads);

enum {
    RUN_LENGTH = 256
};

// Calls `work` on runs of `length` or fewer positions that cover [0, total), on up to `threads`.
void for_each_run(int64_t total, int length, int threads,
                  void (*work)(int64_t first, int count, const void *data), const void *data);
