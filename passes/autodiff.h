// Reverse-mode differentiation from the library's `grad` rules.
#pragma once

#include "ir/graph.h"

// Names of ports; NULL stands for every float one.
struct port_selection {
    const char *const *names;
    int count;
};

// How many of a joint graph's ports it had before it was differentiated.
struct primal_ports {
    int input_count, output_count;
};

// Sets gradients[i] to that of `loss`, a float scalar, by the float values.items[i]. False on an
// error.
bool build_gradients(struct graph *graph, struct node *loss, node_list values,
                     struct node **gradients);

// Makes `graph` the joint graph: it gains an input for the gradient of each of `outputs`, and an
// output for that of each of `inputs`. False on an error.
bool differentiate(struct graph *graph, struct port_selection inputs, struct port_selection outputs,
                   struct primal_ports *primal);

// Cuts a joint graph in two. `joint` becomes the forward graph, which gains outputs for what is
// saved, and the backward graph is given. NULL on an error.
struct graph *split_backward(struct graph *joint, struct primal_ports primal);
