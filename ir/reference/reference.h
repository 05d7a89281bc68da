// What the parts of the reference interpreter share.
#pragma once

#include "ir/interpret.h"
#include "ir/node.h"

// Floats are worked in f64, and integers in their own type.
static inline enum dtype working_type(enum dtype dtype) {
    return dtype_is(dtype, FAMILY_FLOAT) ? DTYPE_F64 : dtype;
}

// Zeros in the node's shape.
bool create_like(const struct interpreter *interpreter, const struct node *node, enum dtype dtype,
                 struct tensor *result);

// Views, gathers and scatter_set only move elements, so the first operand may have any type.
bool interpret_view(const struct interpreter *interpreter, const struct node *node,
                    const struct tensor *operands, struct tensor *result);
bool interpret_gather(const struct interpreter *interpreter, const struct node *node,
                      const struct tensor *operands, struct tensor *result);
bool interpret_scatter_set(const struct interpreter *interpreter, const struct node *node,
                           const struct tensor *operands, struct tensor *result);
// The row-major position in `table` that each of `count` index tuples names, or -1 outside it.
void locate(const struct tensor *table, const struct tensor *indices, int64_t first, int count,
            int64_t *positions);

// How a sum takes an operand. If it squares its terms, it gives the root of their total.
enum reading {
    READ_VALUES,
    READ_SQUARES,
    READ_FINITE_SQUARES, // with 0 for NaN and infinity
};

void read_terms(const struct tensor *tensor, enum reading reading, int64_t first, int count,
                union scalar *terms);
// `totals` have the working type of `result`.
void write_totals(const struct tensor *result, enum reading reading, int64_t first, int count,
                  union scalar *totals);

// A reduce, contraction or scatter into `result`, which exists. `readings` has two entries.
bool interpret_sum(const struct interpreter *interpreter, const struct node *node,
                   const struct tensor *operands, const enum reading *readings,
                   const struct tensor *result);
void interpret_contraction(const struct node *node, const struct tensor *operands,
                           const enum reading *readings, const struct tensor *result, int threads);
// A scan or a ranking into `result`, which exists.
bool interpret_lines(const struct interpreter *interpreter, const struct node *node,
                     const struct tensor *operands, const struct tensor *result);
// A reduce's operand with the reduced axes last, and how many elements they hold.
struct tensor reduced_last(const struct node *reduce, const struct tensor *operand, int64_t *depth);

// A value's slack is, for each element, how far from the reference a right computation may land.
// It is infinite where even NaN would be right, and a tensor with no data stands for zeros.
bool estimate_slack(const struct interpreter *interpreter, const struct node *node,
                    const struct tensor *operands, const struct tensor *slacks,
                    const struct tensor *value, struct tensor *slack);
void elementwise_slack(const struct node *node, const struct tensor *operands,
                       const struct tensor *slacks, const struct tensor *value,
                       const struct tensor *slack, int threads);
void line_slack(const struct node *node, const struct tensor *operands, const struct tensor *slacks,
                const struct tensor *value, const struct tensor *slack, int threads);
void read_slack(const struct tensor *slack, int64_t first, int count, union scalar *values);
// What one rounding to a float type adds to the slack, relative to the value.
double rounding_slack(enum dtype dtype);

// As interpret_graph(), and gives each output's slack too unless `slacks` is NULL.
bool walk_graph(const struct interpreter *interpreter, const struct tensor *inputs,
                struct tensor *outputs, struct tensor *slacks);
bool interpret_call(const struct interpreter *interpreter, const struct node *call,
                    const struct tensor *operands, struct tensor *result);
