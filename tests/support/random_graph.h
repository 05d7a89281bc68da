// Generators of random trials.
#pragma once

#include "tests/support/trial.h"

// Graphs of primitives. Each kind favours some ops and may hold any.
void random_elementwise_graph(struct trial *trial, struct choices *choices);
void random_view_graph(struct trial *trial, struct choices *choices);
void random_reduction_graph(struct trial *trial, struct choices *choices);
void random_contraction_graph(struct trial *trial, struct choices *choices);
void random_matmul_graph(struct trial *trial, struct choices *choices);
void random_scan_graph(struct trial *trial, struct choices *choices);
void random_sort_graph(struct trial *trial, struct choices *choices);
void random_grouped_graph(struct trial *trial, struct choices *choices);
void random_window_graph(struct trial *trial, struct choices *choices);
void random_mixed_graph(struct trial *trial, struct choices *choices);
// Every extent is a symbol, or made of them.
void random_symbolic_graph(struct trial *trial, struct choices *choices);
// With scatter_set, and outputs that update inputs.
void random_state_graph(struct trial *trial, struct choices *choices);

// Attention in one of its spellings, which must fuse.
void random_attention_forward(struct trial *trial, struct choices *choices);
// The backward pass as a framework writes it out.
void random_attention_backward(struct trial *trial, struct choices *choices);
// The backward pass from our own differentiation, alone or with the forward pass.
void random_attention_gradient(struct trial *trial, struct choices *choices);
