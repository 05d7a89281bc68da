// Listing and replacing a graph's values, as a pass in C does.
//
// Nodes are immutable, so a replacement rebuilds all that comes after it, and the caller's handles
// go stale. The graph remembers what each has become.
#include "capi/graph.h"
#include "capi/status.h"
#include "passes/substitute.h"

static void **moved_slot(jit_graph *handle, const struct node *node) {
    return table_slot(handle->graph->context, &handle->moved, &node->id, sizeof node->id);
}

static struct node *follow(const jit_graph *handle, const struct survey *survey,
                           struct node *node) {
    struct node *next;
    while (!is_live(survey, node) &&
           (next = table_find(&handle->moved, &node->id, sizeof node->id)))
        node = next;
    return node;
}

// `replacement`, with what its stale parts have become.
static struct node *refresh(jit_graph *handle, struct survey *survey, struct node *replacement) {
    struct graph *graph = handle->graph;
    replacement = follow(handle, survey, replacement);
    if (!handle->moved.entries || is_live(survey, replacement))
        return replacement;
    node_list stale = plan_edit(survey, NULL, replacement, (node_list){0}).inside;
    struct table images = {0};
    struct node *image = NULL;
    for (int i = 0; i < stale.count; i++) {
        struct node *node = stale.items[i];
        struct node **operands = NEW(graph->context, struct node *, node->operand_count);
        for (int j = 0; j < node->operand_count; j++) {
            struct node *operand = node->operands[j], *now = follow(handle, survey, operand);
            struct node *rebuilt = table_find(&images, &operand->id, sizeof operand->id);
            operands[j] = now == operand && rebuilt ? rebuilt : now;
        }
        image = graph_rebuild(graph, node, operands);
        *table_slot(graph->context, &images, &node->id, sizeof node->id) = image;
    }
    return image;
}

static void make_replacements(struct graph *graph, void *data) {
    jit_graph *handle = data;
    int count = handle->pending.count;
    if (count == 0)
        return;
    handle->pending.count = 0;
    struct survey *survey = survey_graph(graph);
    edit_list edits = {0};
    for (int i = 0; i < count; i++) {
        struct node *value = follow(handle, survey, handle->pending.items[i].value);
        struct node *replacement = refresh(handle, survey, handle->pending.items[i].replacement);
        if (is_live(survey, value) && replacement != value)
            PUSH(graph->context, edits, plan_edit(survey, value, replacement, (node_list){0}));
    }
    // So that running out of memory cannot follow a change of the outputs.
    void ***slots = NEW(graph->context, void **, survey->order.count);
    for (int i = 0; i < survey->order.count; i++)
        slots[i] = moved_slot(handle, survey->order.items[i]);
    struct node *const *images = apply_edits(survey, edits.items, edits.count);
    if (!images)
        abandon(graph->context, FAILURE_INVALID,
                "a replacement depends on a user of the value that it replaces, which is a cycle");
    for (int i = 0; i < survey->order.count; i++)
        *slots[i] = images[survey->order.items[i]->id];
    for (int i = 0; i < survey->order.count; i++) {
        const struct node *image = images[survey->order.items[i]->id];
        if (image && table_find(&handle->moved, &image->id, sizeof image->id))
            *moved_slot(handle, image) = NULL;
    }
    handle->replacement_count += edits.count;
}

jit_status graph_finish_replacing(jit_graph *handle) {
    return graph_edit(handle, make_replacements, handle);
}

struct request {
    jit_graph *handle;
    struct replacement pair;
    node_list values;
};

static void replace(struct graph *graph, void *data) {
    const struct request *request = data;
    struct context *context = graph->context;
    struct node *value = request->pair.value, *replacement = request->pair.replacement;
    require_own_value(context, graph, value_of(value));
    require_own_value(context, graph, value_of(replacement));
    if (value->dtype != replacement->dtype || !same_shape(value, replacement))
        abandon(context, FAILURE_INVALID, "the replacement is %s; expected %s",
                type_text(context, graph, replacement), type_text(context, graph, value));
    PUSH(context, request->handle->pending, request->pair);
    // A pass's replacements are made together, which keeps its time linear.
    if (!request->handle->lent)
        make_replacements(graph, request->handle);
}

jit_status jit_graph_replace(jit_graph *graph, jit_value *value, jit_value *replacement) {
    REQUIRE(graph);
    REQUIRE(value);
    REQUIRE(replacement);
    return graph_edit(graph, replace,
                      &(struct request){graph, {node_of(value), node_of(replacement)}});
}

static void list_values(struct graph *graph, void *data) {
    struct request *request = data;
    make_replacements(graph, request->handle);
    request->values = graph_order(graph->context, graph);
}

jit_status jit_graph_values(jit_graph *graph, jit_value *const **values, int *count) {
    REQUIRE(graph);
    REQUIRE(values);
    REQUIRE(count);
    struct request request = {.handle = graph};
    jit_status status = graph_edit(graph, list_values, &request);
    if (status == JIT_OK) {
        *values = (jit_value *const *)request.values.items;
        *count = request.values.count;
    }
    return status;
}
