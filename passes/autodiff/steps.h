// The steps of differentiation. They are, in order:
//   sweep.c     adds the gradients to the graph
//   row_sums.c  gives a softmax's gradient a shorter sum
//   saving.c    chooses what the forward pass keeps for the backward pass, with deciding.c
//   split.c     cuts the graph in two
// For a framework that has differentiated by itself, traced.c takes the place of the first and
// last.
#pragma once

#include "passes/autodiff.h"
#include "passes/query.h"

// Takes attention's row sums of P * dP from O * dO, which reassociates, and gives the new sums.
// `forward` lists the primitives that the forward pass computes, operands first.
node_list shorten_row_sums(struct graph *joint, node_list forward);

// `name`, or the first of name_2, name_3, ... that `taken` lacks.
const char *unused_port_name(struct context *context, const struct table *taken, const char *name);
