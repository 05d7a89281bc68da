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
// The same for the loss as the added rules rewrite it.
bool build_gradients_after_rules(struct graph *graph, struct node *loss, node_list values,
                                 struct node **gradients);
// What `op` passes to each operand, once the added rules that match it alone have rewritten it.
// False if none does, or on an error.
bool build_shares_after_rules(struct graph *graph, struct node *op, struct node *incoming,
                              struct node **shares);

// Makes `graph` the joint graph: it gains an input for the gradient of each of `outputs`, and an
// output for that of each of `inputs`. False on an error.
bool differentiate(struct graph *graph, struct port_selection inputs, struct port_selection outputs,
                   struct primal_ports *primal);

// Cuts a joint graph in two. `joint` becomes the forward graph, which gains outputs for what is
// saved, and the backward graph is given. NULL on an error.
struct graph *split_backward(struct graph *joint, struct primal_ports primal);

// What is known of a value of a joint graph. The public jit_trait tells what each means.
enum joint_trait {
    JOINT_RESULT = 1,
    JOINT_GRADIENT = 2,
    JOINT_BACKWARD = 4,
    JOINT_INCOMING = 8,
    JOINT_VIEW = 16,
    JOINT_OPAQUE = 32,
    JOINT_DECIDES = 64,
    JOINT_CHECKPOINTED = 128,
    JOINT_BOUNDARY = 256,
    JOINT_EDITABLE = 512,
    JOINT_SAVED = 1024,
    JOINT_COMPUTED = 2048,
};

// As jit_graph_partition(), which gives the changes. NULL on an error.
const char *partition_trace(struct graph *graph, unsigned *traits, const int *operands,
                            int operand_count, const int64_t *symbols);
