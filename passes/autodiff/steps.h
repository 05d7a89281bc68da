// The steps of differentiation. They are, in order:
//   sweep.c     adds the gradients to the graph
//   row_sums.c  gives a softmax's gradient a shorter sum
//   saving.c    chooses what the forward pass keeps for the backward pass
//   split.c     cuts the graph in two
#pragma once

#include "passes/autodiff.h"
#include "passes/query.h"

// In the next two, `forward` lists the primitives that the forward pass computes, operands first.

// Takes attention's row sums of P * dP from O * dO, which reassociates. False on an error.
bool shorten_row_sums(struct graph *joint, node_list forward);

// For each id, whether a backward pass should load the value and not compute it again.
bool *choose_saved_values(const struct graph *graph, node_list forward, node_list gradients);

// `name`, or the first of name_2, name_3, ... that `taken` lacks.
const char *unused_port_name(struct context *context, const struct table *taken, const char *name);
