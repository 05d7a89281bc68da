// Tensors between guard pages, whose memory starts out as a pattern that no result should have.
#pragma once

#include "ir/context.h"
#include "ir/scalar.h"

#include <gradfuse/jit.h>

struct fenced_memory {
    unsigned char *mapping, *start;
    size_t mapped, size;
};

// `size` bytes of `pattern` that touch the guard page before them or the one after them.
struct fenced_memory fenced_map(size_t size, int pattern, bool flush_with_start);
void fenced_unmap(struct fenced_memory *memory);

struct fenced_tensor {
    jit_port port;
    int64_t count;
    void *data;
    struct fenced_memory memory;
};

void fenced_create(struct fenced_tensor *tensor, const jit_port *port, bool flush_with_start);
jit_tensor fenced_view(const struct fenced_tensor *tensor);

// `element` counts in row-major order.
union scalar fenced_load(const struct fenced_tensor *tensor, int64_t element);
void fenced_store(const struct fenced_tensor *tensor, int64_t element, union scalar value);

// Whether the gaps between elements still hold the pattern. Overwrites the elements.
bool fenced_gaps_are_intact(const struct fenced_tensor *tensor);
