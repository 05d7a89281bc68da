// Where the last bit of a float matters: a comparison, an extreme, a floor or a cast to an integer
// can turn it into a whole step. docs/numerics.md states what is done about that.
#pragma once

#include "ir/node.h"

// Whether `node` itself takes such a decision on its operands.
bool is_decision(const struct node *node);

typedef node_list (*users_of)(const void *graph, const struct node *node);

// Whether a decision depends on the elements of `node`, other than through a sum. A sum is taken
// once, and is what its users then agree on. True where the answer is not soon found.
bool feeds_decision(struct context *context, const struct node *node, users_of users,
                    const void *graph);
