#include "ir/checkpoint.h"

#include <string.h>

struct checkpoint graph_checkpoint(const struct graph *graph) {
    return (struct checkpoint){graph->symbols.count, graph->inputs.count, graph->outputs.count,
                               graph->requirements.count};
}

static void forget(struct graph *graph, struct table *table, const void *key, size_t size) {
    if (table_find(table, key, size))
        *table_slot(graph->context, table, key, size) = NULL;
}

static void forget_name(struct graph *graph, struct table *table, const char *name) {
    forget(graph, table, name, strlen(name));
}

void graph_roll_back(struct graph *graph, struct checkpoint checkpoint) {
    while (graph->symbols.count > checkpoint.symbols)
        forget_name(graph, &graph->symbol_names, graph->symbols.items[--graph->symbols.count]);
    while (graph->inputs.count > checkpoint.inputs)
        forget_name(graph, &graph->input_names, graph->inputs.items[--graph->inputs.count].name);
    while (graph->outputs.count > checkpoint.outputs)
        forget_name(graph, &graph->output_names, graph->outputs.items[--graph->outputs.count].name);
    while (graph->requirements.count > checkpoint.requirements)
        forget(graph, &graph->required,
               (const void *)&graph->requirements.items[--graph->requirements.count],
               sizeof(struct dim *));
}
