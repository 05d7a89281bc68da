// Listing and replacing a graph's values, as a pass in C does.
//
// Nodes are immutable, so a replacement rebuilds all that comes after it, and the caller's handles
// go stale. A run of replacements is therefore one batch of edits to the graph that those handles
// belong to, and between batches the graph remembers what each value has become.
#include "capi/graph.h"
#include "capi/status.h"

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

static void make_edits(struct graph *graph, struct batch *batch, int count) {
    struct node *const *images = apply_edits(batch->survey, batch->edits.items, count);
    if (!images)
        abandon(graph->context, FAILURE_INVALID,
                "a replacement depends on a user of the value that it replaces, which is a cycle");
    batch->images = images;
    batch->edits.count = count;
}

static void close_batch(struct graph *graph, void *data) {
    jit_graph *handle = data;
    struct batch *batch = &handle->batch;
    if (batch->edits.count > 0) {
        node_list order = batch->survey->order;
        if (!batch->images)
            make_edits(graph, batch, batch->edits.count);
        for (int i = 0; i < order.count; i++)
            moved_slot(handle, order.items[i]);
        // With every slot in place, nothing below can run out of memory half way.
        for (int i = 0; i < order.count; i++)
            *moved_slot(handle, order.items[i]) = batch->images[order.items[i]->id];
        for (int i = 0; i < order.count; i++) {
            const struct node *image = batch->images[order.items[i]->id];
            if (image && table_find(&handle->moved, &image->id, sizeof image->id))
                *moved_slot(handle, image) = NULL;
        }
    }
    handle->replacement_count += batch->edits.count;
    *batch = (struct batch){0};
}

jit_status graph_finish_replacing(jit_graph *handle) {
    return graph_edit(handle, close_batch, handle);
}

// The survey of the batch that an edit of `value` belongs in.
static struct survey *survey_for(jit_graph *handle, struct node *value) {
    struct survey *survey = handle->batch.survey;
    if (survey && survey->outputs.count == handle->graph->outputs.count &&
        (handle->batch.edits.count == 0 || is_live(survey, follow(handle, survey, value))))
        return survey;
    close_batch(handle->graph, handle);
    return handle->batch.survey = survey_graph(handle->graph);
}

struct request {
    jit_graph *handle;
    struct node *value, *replacement;
    node_list values;
};

static void replace(struct graph *graph, void *data) {
    const struct request *request = data;
    struct context *context = graph->context;
    jit_graph *handle = request->handle;
    struct node *value = request->value, *replacement = request->replacement;
    require_own_value(context, graph, value_of(value));
    require_own_value(context, graph, value_of(replacement));
    if (value->dtype != replacement->dtype || !same_shape(value, replacement))
        abandon(context, FAILURE_INVALID, "the replacement is %s; expected %s",
                type_text(context, graph, replacement), type_text(context, graph, value));
    struct survey *survey = survey_for(handle, value);
    value = follow(handle, survey, value);
    replacement = refresh(handle, survey, replacement);
    if (!is_live(survey, value) || replacement == value)
        return;
    struct batch *batch = &handle->batch;
    PUSH(context, batch->edits, plan_edit(survey, value, replacement, (node_list){0}));
    // A pass's edits wait for its end, which keeps its time linear. Any other is made now, and is
    // part of the batch only if that succeeds.
    if (!handle->lent) {
        int count = batch->edits.count--;
        make_edits(graph, batch, count);
    }
}

jit_status jit_graph_replace(jit_graph *graph, jit_value *value, jit_value *replacement) {
    REQUIRE(graph);
    REQUIRE(value);
    REQUIRE(replacement);
    return graph_edit(graph, replace,
                      &(struct request){graph, node_of(value), node_of(replacement)});
}

static void list_values(struct graph *graph, void *data) {
    struct request *request = data;
    close_batch(graph, request->handle);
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
