// A oneDNN Graph file, once its JSON is checked and before its ops mean anything.
#pragma once

#include "ir/library.h"

// Stands for an unknown rank. An unknown extent or stride is any negative number.
enum {
    UNKNOWN_RANK = -1
};

// What one op says about one of its tensors.
struct logical_tensor {
    int64_t id;
    enum dtype dtype;
    int rank, stride_count;
    int64_t *shape, *strides;
    bool constant;
};

struct file_op {
    int64_t id;
    const char *kind;
    const char *place; // for messages
    LIST(struct argument) attributes;
    LIST(struct logical_tensor) inputs, outputs;
};

typedef LIST(int64_t) id_list;

struct onednn_file {
    LIST(struct file_op) ops;
    id_list input_ports, output_ports;
};

// NULL on an error.
struct onednn_file *parse_onednn_file(struct context *context, const char *text, size_t size,
                                      const char *name);

// Builds the op by the definition `onednn_KIND`. Each result has its output's declared type.
bool apply_onednn_op(struct graph *graph, const struct file_op *op, struct node *const *inputs,
                     struct node **results);
// Refuses a kind that has no definition.
bool check_onednn_kind(struct graph *graph, const struct file_op *op);

// Whether `node` has each extent that `tensor` states.
bool has_declared_shape(const struct node *node, const struct logical_tensor *tensor);
// Such as "[2, ?, 64]".
const char *extents_text(struct context *context, const int64_t *extents, int count);
