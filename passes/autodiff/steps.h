// The steps of differentiation. They are, in order:
//   sweep.c     adds the gradients to the graph, guided by markers.c
//   row_sums.c  gives a softmax's gradient a shorter sum
//   saving.c    chooses what the forward pass keeps for the backward pass, with deciding.c
//   split.c     cuts the graph in two
// For a framework that has differentiated by itself, traced.c takes the place of the first and
// last.
#pragma once

#include "passes/autodiff.h"
#include "passes/query.h"

typedef bool (*graph_pass)(struct graph *graph, void *data);

// Replaces each marker by the value that it marks. False on an error.
bool drop_markers(struct graph *graph, void *unused);
// Runs a pass as if `values` were the outputs, and puts the results in their places.
bool run_on_values(struct graph *graph, node_list values, graph_pass pass, void *data);
// What a call with no `grad` passes its gradient to, in a sweep towards the `wanted` values.
struct node *body_to_differentiate(struct graph *graph, struct node *call, node_list wanted);

// Takes attention's row sums of P * dP from O * dO, which reassociates, and gives the new sums.
// `forward` lists the primitives that the forward pass computes, operands first.
node_list shorten_row_sums(struct graph *joint, node_list forward);

// `name`, or the first of name_2, name_3, ... that `taken` lacks.
const char *unused_port_name(struct context *context, const struct table *taken, const char *name);
