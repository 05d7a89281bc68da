// The normal form that grouping fuses best in.
//
//  - Reshapes are at the edges: after leaves, before outputs, and around what indexes an axis as a
//    whole. Inside, values that meet have the same axes, and none has the constant extent 1.
//  - An elementwise op has the smallest shape that its operands vary over. A chain of permutes and
//    broadcasts is one broadcast of one permute.
//  - A contraction's operands are not permutes, exact widening casts or needless broadcasts.
//
// Each pass takes a graph of primitives, runs in near-linear time, and gives the number of values
// that it changed. An error is left in the graph's context.
#pragma once

#include "ir/graph.h"

// Does the work on a concat of scores and a few more columns on each part. Reassociates.
int split_concats(struct graph *graph);

// Takes the row sums of a softmax's gradient from O * dO where rows are long, so that one graph of
// both passes saves no rows. Reassociates. It is in passes/autodiff/row_sums.c.
int shorten_long_row_sums(struct graph *graph);

// Refines every axis into the factors that reshapes ask of it, so that the reshapes vanish. Exact.
int split_axes(struct graph *graph);

// Moves broadcasts after the work that does not need them, and composes views. Exact.
int sink_broadcasts(struct graph *graph);

// Takes a slice of logits, and the padding of its gradient, to the operands of their products.
int slice_logits(struct graph *graph);

// Takes views and widening casts of a contraction's operands into the contraction. Exact.
int fold_operands(struct graph *graph);

// Takes a sum into the sum or contraction that it is the only user of. Reassociates.
int fold_sums(struct graph *graph);

// Looks up once for each diagonal what is indexed by a function of j - i, and sums a scatter by
// such an index along the diagonals first. Reassociates.
int tabulate_diagonals(struct graph *graph);

// Gives the scores of each attention their own part of a sum or scatter that several share, as the
// gradient of a shared bias is. Reassociates: partial totals of bf16 or f16 terms stay in f32.
int distribute_sums(struct graph *graph);

// Makes a tree of a concat of very many parts, or of a long run of appends, since each element
// tests every part. Exact.
int nest_concats(struct graph *graph);
