// Reverse-mode differentiation from the library's `grad` rules.
#pragma once

#include "ir/value.h"

// Names of ports; NULL stands for every float one.
struct port_selection {
    const char *const *names;
    int count;
};

// How many of a joint graph's ports it had before it was differentiated.
struct primal_ports {
    int input_count, output_count;
};

// Makes `graph` the joint graph: it gains an input for the gradient of each of `outputs`, and an
// output for that of each of `inputs`. False on an error.
bool differentiate(struct graph *graph, struct port_selection inputs, struct port_selection outputs,
                   struct primal_ports *primal);

// Cuts a joint graph in two. `joint` becomes the forward graph, which gains outputs for what is
// saved, and the backward graph is given. NULL on an error.
struct graph *split_backward(struct graph *joint, struct primal_ports primal);

// In the next two, `forward` lists the primitives that the forward pass computes, operands first.

// Takes attention's row sums of P * dP from O * dO, which reassociates. False on an error.
bool shorten_row_sums(struct graph *joint, node_list forward);

// For each id, whether a backward pass should load the value and not compute it again.
bool *choose_saved_values(const struct graph *graph, node_list forward, node_list gradients);

// `name`, or the first of name_2, name_3, ... that `taken` lacks.
const char *unused_port_name(struct context *context, const struct table *taken, const char *name);

static inline bool is_all_zeros(struct context *context, struct node *node) {
    return value_equals(splat_value(context, node), value_real(0));
}
