// A kernel finds an element of a concat by testing each part. In a balanced tree of concats,
// grouping stores the larger branches, so both that work and a kernel's code stay bounded. A run of
// appends is as deep as a tree can be, so it is first made one concat.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/query.h"

enum {
    MOST_PARTS = 64,
    BRANCHES = 16,
    DEEPEST_APPENDS = 8, // above any tree that is made here
};

struct nesting {
    const int *uses;
    struct node **rebuilt; // by original id
    int *depths;           // of the concats that are `inner` below each
    bool *inner;           // its only user is a concat along the same axis
    int changes;
};

static void find_inner_concats(struct graph *graph, struct nesting *nesting) {
    node_list order = graph_order(graph->context, graph);
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        for (int j = 0; node->op == OP_CONCAT && j < node->operand_count; j++) {
            const struct node *part = node->operands[j];
            if (part->op != OP_CONCAT || nesting->uses[part->id] > 1 ||
                node_integer(part, 0) != node_integer(node, 0))
                continue;
            nesting->inner[part->id] = true;
            if (nesting->depths[part->id] >= nesting->depths[node->id])
                nesting->depths[node->id] = nesting->depths[part->id] + 1;
        }
    }
}

// The parts of `concat`, and with `flattens` those of its inner concats in their places.
static node_list parts_of(struct context *context, const struct nesting *nesting,
                          const struct node *concat, bool flattens) {
    node_list parts = {0};
    LIST(const struct node *) stack = {0};
    PUSH(context, stack, concat);
    while (stack.count) {
        const struct node *node = stack.items[--stack.count];
        if (node != concat && !(flattens && nesting->inner[node->id]))
            PUSH(context, parts, nesting->rebuilt[node->id]);
        else
            for (int i = node->operand_count - 1; i >= 0; i--)
                PUSH(context, stack, node->operands[i]);
    }
    return parts;
}

static struct node *build_tree(struct graph *graph, node_list parts, int axis) {
    int width = parts.count > MOST_PARTS ? BRANCHES : MOST_PARTS;
    while (parts.count > width) {
        int joined = 0;
        for (int first = 0; first < parts.count; first += width) {
            int taken = parts.count - first < width ? parts.count - first : width;
            parts.items[joined++] = build_concat(graph, parts.items + first, taken, axis);
        }
        parts.count = joined;
    }
    return build_concat(graph, parts.items, parts.count, axis);
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *data) {
    struct nesting *nesting = data;
    bool flattens =
        !nesting->inner[original->id] && nesting->depths[original->id] > DEEPEST_APPENDS;
    if (original->op == OP_CONCAT && (flattens || original->operand_count > MOST_PARTS)) {
        rebuilt = build_tree(graph, parts_of(graph->context, nesting, original, flattens),
                             (int)node_integer(original, 0));
        nesting->changes++;
    }
    return nesting->rebuilt[original->id] = rebuilt;
}

int nest_concats(struct graph *graph) {
    struct context *context = graph->context;
    struct nesting nesting = {count_uses(graph), NEW(context, struct node *, graph->node_count),
                              NEW(context, int, graph->node_count),
                              NEW(context, bool, graph->node_count)};
    find_inner_concats(graph, &nesting);
    graph_transform(graph, visit, &nesting);
    return nesting.changes;
}
