#include "ir/decisions.h"

#include "ir/value.h"

#include <math.h>

enum {
    MOST_SEARCHED = 512
};

static bool is_infinity(const struct node *node) {
    const struct node *source = splat_source((struct node *)node);
    return source && source->op == OP_CONSTANT &&
           isinf(scalar_load(source->dtype, source->attributes[2]->text, 0).real);
}

bool is_decision(const struct node *node) {
    if (node->operand_count == 0 || !dtype_is(node->operands[0]->dtype, FAMILY_FLOAT))
        return false;
    struct node *const *x = node->operands;
    if (op_has(node->op, TRAIT_PREDICATE)) // tests for NaN and infinity do not turn on a rounding
        return x[0] != x[1] && !is_infinity(x[0]) && !is_infinity(x[1]);
    enum op op = op_takes_op(node->op) ? reduce_op(node) : node->op;
    return op == OP_MIN || op == OP_MAX || op == OP_FLOOR || op == OP_ROUND || op == OP_FMOD ||
           (op == OP_CAST && !dtype_is(node->dtype, FAMILY_FLOAT));
}

// The maximum that a softmax subtracts cancels, so it decides nothing.
static bool is_shifted(const struct node *scores, users_of users, const void *graph) {
    node_list differences = users(graph, scores);
    for (int i = 0; i < differences.count; i++) {
        const struct node *difference = differences.items[i];
        if (difference->op != OP_SUB || difference->operands[0] != scores)
            continue;
        node_list next = users(graph, difference);
        for (int j = 0; j < next.count; j++)
            if (next.items[j]->op == OP_EXP)
                return true;
    }
    return false;
}

static bool passes_elements(const struct node *user) {
    if (user->op == OP_REDUCE)
        return reduce_op(user) == OP_MAX;
    return dtype_is(user->dtype, FAMILY_FLOAT) && !is_product(user) && user->op != OP_SCATTER_ADD;
}

bool feeds_decision(struct context *context, const struct node *node, users_of users,
                    const void *graph) {
    LIST(const struct node *) reached = {0};
    struct table seen = {0};
    PUSH(context, reached, node);
    for (int i = 0; i < reached.count && i < MOST_SEARCHED; i++) {
        node_list next = users(graph, reached.items[i]);
        for (int j = 0; j < next.count; j++) {
            const struct node *user = next.items[j];
            bool shifts = user->op == OP_REDUCE && reduce_op(user) == OP_MAX &&
                          is_shifted(reached.items[i], users, graph);
            if (is_decision(user) && !shifts)
                return true;
            void **slot = table_slot(context, &seen, &user->id, sizeof user->id);
            if (!*slot && passes_elements(user))
                PUSH(context, reached, user);
            *slot = context;
        }
    }
    return reached.count > MOST_SEARCHED;
}
