// The header of a .safetensors file: eight bytes of length, then JSON that places each tensor.
#pragma once

#include "ir/graph.h"

struct stored_tensor {
    const char *name;
    const char *obstacle; // NULL, or why gradfuse cannot take it. The next three are then not set
    enum dtype dtype;
    int rank;
    int64_t shape[MAX_RANK];
    size_t offset, size; // of its bytes in the file
};

struct safetensors {
    LIST(struct stored_tensor) tensors; // in the order of their bytes
    struct table by_name;
};

// Checks that the tensors fill the file exactly, and reads none of their bytes. False on an error.
bool read_safetensors(struct context *context, const char *file, size_t size,
                      struct safetensors *header);
