// Attention sinks put a few more columns beside the scores before the softmax. No tile spans such a
// concat, so the work on it is done on each part, and the parts' reductions are combined.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/query.h"
#include "passes/scores.h"

enum {
    MOST_STEPS =
        16 // of elementwise work that is followed to cut another operand in the same places
};

struct splitter {
    struct graph *graph;
    struct scores scores; // by original id
    struct table split;   // the concats that are being moved outward, by id
    int changes;
};

static bool is_split(const struct splitter *splitter, const struct node *node) {
    return table_find(&splitter->split, &node->id, sizeof node->id) != NULL;
}

static struct node *join(struct splitter *splitter, struct node *const *parts, int count,
                         int axis) {
    struct node *concat = build_concat(splitter->graph, parts, count, axis);
    if (concat && concat->op == OP_CONCAT)
        *table_slot(splitter->graph->context, &splitter->split, &concat->id, sizeof(int)) = concat;
    return concat;
}

// The part of `x` that lies where part `number` of `concat` does.
static struct node *part_like(struct graph *graph, struct node *x, const struct node *concat,
                              int number, int steps) {
    int axis = (int)node_integer(concat, 0);
    const struct node *part = concat->operands[number];
    if (x == concat)
        return concat->operands[number];
    if (node_class(x) == CLASS_ELEMENTWISE && steps > 0) {
        struct node *operands[OP_MAX_ELEMENTWISE_OPERANDS] = {0};
        for (int i = 0; i < x->operand_count; i++)
            operands[i] =
                part_like(graph, x->operands[i], concat, number, (steps - 1) / x->operand_count);
        return graph_rebuild(graph, x, operands);
    }
    if (x->op == OP_BROADCAST) {
        int axes[MAX_RANK];
        bool varies = false;
        for (int own = 0; own < x->operands[0]->rank; own++) {
            axes[own] = node_axis(x, 1, own);
            varies |= axes[own] == axis && !dim_equals(x->operands[0]->shape[own], 1);
        }
        if (!varies)
            return build_broadcast(graph, x->operands[0], part->shape, part->rank, axes);
    }
    const struct dim *start = dim_constant(graph->context, 0);
    for (int i = 0; i < number; i++)
        start = dim_add(graph->context, start, concat->operands[i]->shape[axis]);
    return build_slice(graph, x, axis, start, part->shape[axis], 1);
}

static struct node *on_each_part(struct splitter *splitter, struct node *node,
                                 const struct node *concat) {
    struct graph *graph = splitter->graph;
    struct node **parts = NEW(graph->context, struct node *, concat->operand_count);
    for (int i = 0; i < concat->operand_count; i++) {
        struct node *operands[OP_MAX_ELEMENTWISE_OPERANDS] = {0};
        for (int j = 0; j < node->operand_count; j++)
            operands[j] = part_like(graph, node->operands[j], concat, i, MOST_STEPS);
        parts[i] = graph_rebuild(graph, node, operands);
    }
    int axis = (int)node_integer(concat, 0);
    if (node->op != OP_REDUCE)
        return join(splitter, parts, concat->operand_count, axis);
    for (int i = 1; i < concat->operand_count; i++)
        parts[0] = build_binary(graph, reduce_op(node), parts[0], parts[i]);
    return parts[0];
}

static bool joins_scores(const struct splitter *splitter, const struct node *node) {
    int scores = 0;
    for (int i = 0; node->op == OP_CONCAT && i < node->operand_count; i++)
        scores += splitter->scores.is_made_of[node->operands[i]->id];
    return scores == 1 && !splitter->scores.is_of_logits[node->id];
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *data) {
    (void)graph;
    struct splitter *splitter = data;
    if (joins_scores(splitter, original))
        return join(splitter, rebuilt->operands, rebuilt->operand_count,
                    (int)node_integer(rebuilt, 0));
    for (int i = 0; i < rebuilt->operand_count; i++) {
        const struct node *concat = rebuilt->operands[i];
        if (!is_split(splitter, concat))
            continue;
        bool reduces_it = rebuilt->op == OP_REDUCE &&
                          has_axis(node_axes(rebuilt, 1), (int)node_integer(concat, 0));
        if (reduces_it || node_class(rebuilt) == CLASS_ELEMENTWISE) {
            splitter->changes++;
            return on_each_part(splitter, rebuilt, concat);
        }
    }
    return rebuilt;
}

int split_concats(struct graph *graph) {
    node_list order = graph_order(graph->context, graph);
    bool has_concat = false;
    for (int i = 0; i < order.count; i++)
        has_concat |= order.items[i]->op == OP_CONCAT;
    if (!has_concat)
        return 0;
    struct splitter splitter = {graph, find_scores(graph, order, output_nodes(graph), false)};
    graph_transform(graph, visit, &splitter);
    return splitter.changes;
}
