// Kernels cannot fail, so each check of indices becomes two reductions, which the engine reads
// after the run. Until then an index outside its table is harmless: gathers and scatters pass over
// it.
#include "ir/build.h"
#include "passes/group/grouping.h"

struct extraction {
    struct plan *plan;
    LIST(struct port) extremes;
};

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *data) {
    (void)original;
    struct extraction *extraction = data;
    if (rebuilt->op != OP_CHECK_INDEX)
        return rebuilt;
    struct index_check check = {rebuilt->attributes[2]->text, node_dim(rebuilt, 0),
                                node_dim(rebuilt, 1)};
    struct node *indices = build_cast(graph, rebuilt->operands[0], DTYPE_S64);
    for (int end = 0; end < 2; end++) {
        struct port port = {
            formatted(graph->context, "%s_index_%d", end ? "highest" : "lowest",
                      extraction->plan->checks.count),
            build_reduce(graph, end ? OP_MAX : OP_MIN, indices, all_axes(rebuilt->rank))};
        PUSH(graph->context, extraction->extremes, port);
    }
    PUSH(graph->context, extraction->plan->checks, check);
    return rebuilt->operands[0];
}

bool extract_index_checks(struct plan *plan) {
    struct graph *graph = plan->graph;
    struct extraction extraction = {plan};
    if (!graph_transform(graph, visit, &extraction))
        return false;
    // Their names are only for people, and may repeat those of the graph's own outputs.
    for (int i = 0; i < extraction.extremes.count; i++)
        PUSH(graph->context, graph->outputs, extraction.extremes.items[i]);
    return !failed(graph->context);
}
