// Typed ways to call graph_node(). Each gives NULL on an error or a NULL operand. A view that would
// change nothing gives its operand.
#pragma once

#include "ir/node.h"

// Scalars, converted to `dtype` as a cast does.
struct node *build_real(struct graph *graph, enum dtype dtype, double value);
struct node *build_integer(struct graph *graph, enum dtype dtype, int64_t value);
// `value` in the type and shape of `like`.
struct node *build_full_like(struct graph *graph, const struct node *like, double value);
struct node *build_iota(struct graph *graph, const struct dim *size);
// Each element's s64 position along `axis`.
struct node *build_positions(struct graph *graph, const struct dim *const *shape, int rank,
                             int axis);
struct node *build_dim(struct graph *graph, const struct dim *value);

struct node *build_permute(struct graph *graph, struct node *x, const int *order);
struct node *build_reshape(struct graph *graph, struct node *x, const struct dim *const *shape,
                           int rank);
// With NULL `axes`, the last axes line up, as in NumPy.
struct node *build_broadcast(struct graph *graph, struct node *x, const struct dim *const *shape,
                             int rank, const int *axes);
struct node *build_window(struct graph *graph, struct node *x, int axis,
                          const struct dim *const *shape, const struct dim *const *steps, int rank,
                          const struct dim *start);
struct node *build_slice(struct graph *graph, struct node *x, int axis, const struct dim *start,
                         const struct dim *size, int64_t step);
struct node *build_concat(struct graph *graph, struct node *const *parts, int count, int axis);
// Broadcasts the operands of `op` to one shape, as in NumPy, in place. False if there is none.
bool broadcast_together(struct graph *graph, enum op op, struct node **operands, int count);

struct node *build_cast(struct graph *graph, struct node *x, enum dtype dtype);
// Any elementwise op but cast. Operands are first broadcast together.
struct node *build_elementwise(struct graph *graph, enum op op, struct node *const *operands,
                               int count);
struct node *build_unary(struct graph *graph, enum op op, struct node *x);
struct node *build_binary(struct graph *graph, enum op op, struct node *a, struct node *b);

// The result has the accumulator type of `x`, which is cast to it first.
struct node *build_reduce(struct graph *graph, enum op op, struct node *x, axis_set axes);
struct node *build_contract(struct graph *graph, const char *spec, struct node *a, struct node *b);
// The same with labels as numbers below 2 * MAX_RANK.
struct node *build_labelled_contract(struct graph *graph, struct node *a, const int *a_labels,
                                     struct node *b, const int *b_labels, const int *labels,
                                     int rank);
