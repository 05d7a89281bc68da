// Whether a chain pays: an estimate from all the products that would be in it.
#pragma once

#include "passes/scores.h"

// Products whose results meet in elementwise work, and the products that consume that work.
struct cluster {
    struct cluster *merged; // the cluster that it has become part of, or NULL
    int products, consumers;
    double depth;    // the multiply-adds that they all spend on one element
    int64_t deepest; // the most that one of them spends
    bool has_batched_consumer;
    bool reads_full_size; // the work also reads an input of its own size
};

// By id: the cluster of a product, or of elementwise work and views of one. Otherwise NULL.
struct cluster *const *find_clusters(const struct graph *graph, node_list order);

// Whether a contraction keeps an axis along which both operands vary, as no weight does.
bool has_batch_axis(const struct node *contract);

bool chain_pays_with_softmax(const struct node *product);
bool chain_pays_without_softmax(const struct node *product, const struct cluster *cluster);
