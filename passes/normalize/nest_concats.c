// A kernel finds an element of a concat by testing each part. In a tree of concats, grouping stores
// the larger branches, so both that work and a kernel's code stay bounded.
#include "ir/build.h"
#include "passes/normalize.h"

enum {
    MOST_PARTS = 64,
    BRANCHES = 16
};

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *changes) {
    (void)original;
    if (rebuilt->op != OP_CONCAT || rebuilt->operand_count <= MOST_PARTS)
        return rebuilt;
    int axis = (int)node_integer(rebuilt, 0), count = rebuilt->operand_count;
    struct node **parts =
        duplicate(graph->context, rebuilt->operands, (size_t)count * sizeof(struct node *));
    while (count > 1) {
        int joined = 0;
        for (int first = 0; first < count; first += BRANCHES) {
            int taken = count - first < BRANCHES ? count - first : BRANCHES;
            parts[joined++] = build_concat(graph, parts + first, taken, axis);
        }
        count = joined;
    }
    ++*(int *)changes;
    return parts[0];
}

int nest_concats(struct graph *graph) {
    int changes = 0;
    graph_transform(graph, visit, &changes);
    return changes;
}
