// Wiring a file's ops into a graph. Equal tensor ids are the only edges: an id that no op produces
// is an input, and one that no op consumes, or that an End does, is an output.
#include "ir/onednn.h"

#include "ir/onednn/file.h"
#include "ir/roles.h"

#include <inttypes.h>
#include <string.h>

struct edge {
    const struct logical_tensor *tensor; // as its producer, or else its first consumer, has it
    const struct file_op *op;            // the one that `tensor` is from
    bool produced, ended, delivered;
    LIST(int) consumers; // positions in the file, once for each use
    struct node *node;
};

struct reader {
    struct context *context;
    struct graph *graph;
    const struct onednn_file *file;
    struct table edges_by_id;
    LIST(struct edge *) edges;
};

static bool is_end(const struct file_op *op) {
    return strcmp(op->kind, "End") == 0;
}

static struct edge *find_edge(const struct reader *reader, int64_t id) {
    return table_find(&reader->edges_by_id, &id, sizeof id);
}

static struct edge *edge_for(struct reader *reader, const struct file_op *op,
                             const struct logical_tensor *tensor) {
    void **slot = table_slot(reader->context, &reader->edges_by_id, &tensor->id, sizeof tensor->id);
    if (!*slot) {
        struct edge *edge = *slot = NEW(reader->context, struct edge, 1);
        *edge = (struct edge){.tensor = tensor, .op = op};
        PUSH(reader->context, reader->edges, edge);
    }
    return *slot;
}

static bool note_outputs(struct reader *reader, const struct file_op *op) {
    struct context *context = reader->context;
    context->place = op->place;
    if (is_end(op) && (op->inputs.count != 1 || op->outputs.count != 0))
        return fail(context, FAILURE_INVALID, "expected one input and no output");
    if (!is_end(op) && !check_onednn_kind(reader->graph, op))
        return false;
    for (int i = 0; i < op->outputs.count; i++) {
        struct edge *edge = edge_for(reader, op, &op->outputs.items[i]);
        if (edge->produced)
            return fail(context, FAILURE_INVALID,
                        "tensor %" PRId64 " is produced by op %" PRId64
                        " too: expected one producer",
                        edge->tensor->id, edge->op->id);
        edge->produced = true;
    }
    return true;
}

static bool find_edges(struct reader *reader) {
    const struct onednn_file *file = reader->file;
    for (int i = 0; i < file->ops.count; i++) {
        if (!note_outputs(reader, &file->ops.items[i]))
            return false;
    }
    for (int i = 0; i < file->ops.count; i++) {
        const struct file_op *op = &file->ops.items[i];
        for (int j = 0; j < op->inputs.count; j++) {
            struct edge *edge = edge_for(reader, op, &op->inputs.items[j]);
            PUSH(reader->context, edge->consumers, i);
            edge->ended |= is_end(op);
        }
    }
    return true;
}

// NULL unless all are known.
static const struct dim *const *known_dims(struct context *context, const int64_t *extents,
                                           int count) {
    if (count == UNKNOWN_RANK)
        return NULL;
    const struct dim **dims = NEW(context, const struct dim *, count + 1);
    for (int i = 0; i < count; i++) {
        if (extents[i] < 0)
            return NULL;
        dims[i] = dim_constant(context, extents[i]);
    }
    return dims;
}

static bool is_dense(struct context *context, const struct dim *const *shape,
                     const struct dim *const *strides, int rank) {
    const struct dim *const *dense = dense_strides(context, shape, rank);
    for (int axis = 0; axis < rank; axis++) {
        if (strides[axis] != dense[axis])
            return false;
    }
    return true;
}

// NULL for dense row-major, and on an error.
static const struct dim *const *declared_strides(struct context *context,
                                                 const struct logical_tensor *tensor,
                                                 const struct dim *const *shape, int rank) {
    const struct dim *const *strides = known_dims(context, tensor->strides, tensor->stride_count);
    if (strides && rank > 0 && tensor->stride_count != rank)
        return fail(context, FAILURE_INVALID,
                    "tensor %" PRId64 " has the strides %s: expected one for each of its %d axes",
                    tensor->id, extents_text(context, tensor->strides, tensor->stride_count), rank);
    return strides && !is_dense(context, shape, strides, rank) ? strides : NULL;
}

static const char *name_of(struct context *context, const struct edge *edge) {
    return formatted(context, "%" PRId64, edge->tensor->id);
}

static void add_input(struct reader *reader, struct edge *edge) {
    struct context *context = reader->context;
    struct graph *graph = reader->graph;
    if (!edge || edge->produced || edge->node || failed(context))
        return;
    const struct logical_tensor *tensor = edge->tensor;
    context->place = edge->op->place;
    const struct dim *const *shape = known_dims(context, tensor->shape, tensor->rank);
    if (!shape) {
        fail(context, FAILURE_INVALID,
             "the graph input %" PRId64 " has the shape %s: expected every extent to be known",
             tensor->id, extents_text(context, tensor->shape, tensor->rank));
        return;
    }
    edge->node = graph_add_input(graph, name_of(context, edge), tensor->dtype, shape, tensor->rank,
                                 declared_strides(context, tensor, shape, tensor->rank));
    if (edge->node)
        graph->inputs.items[graph->inputs.count - 1].constant = tensor->constant;
}

static void add_output(struct reader *reader, struct edge *edge) {
    struct context *context = reader->context;
    if (!edge || edge->delivered || (edge->consumers.count > 0 && !edge->ended) || failed(context))
        return;
    edge->delivered = true;
    context->place = edge->op->place;
    graph_add_output(reader->graph, name_of(context, edge), edge->node,
                     declared_strides(context, edge->tensor, edge->node->shape, edge->node->rank));
}

// Port lists may repeat, omit or invent ids, so they only say what comes first.
static bool add_ports(struct reader *reader, id_list first,
                      void (*add)(struct reader *reader, struct edge *edge)) {
    for (int i = 0; i < first.count; i++)
        add(reader, find_edge(reader, first.items[i]));
    for (int i = 0; i < reader->edges.count; i++)
        add(reader, reader->edges.items[i]);
    return !failed(reader->context);
}

// A consumer's copy of a produced tensor's shape may be stale, and is not read.
static struct node *operand_for(const struct reader *reader, const struct logical_tensor *tensor) {
    struct context *context = reader->context;
    const struct edge *edge = find_edge(reader, tensor->id);
    if (edge->node->dtype == tensor->dtype &&
        (edge->produced || has_declared_shape(edge->node, tensor)))
        return edge->node;
    return fail(context, FAILURE_INVALID,
                "tensor %" PRId64 " is declared as %s%s here, but is %s at op %" PRId64, tensor->id,
                dtype_table[tensor->dtype].name, extents_text(context, tensor->shape, tensor->rank),
                type_text(context, reader->graph, edge->node), edge->op->id);
}

static bool build_op(struct reader *reader, const struct file_op *op) {
    struct context *context = reader->context;
    struct node **inputs = NEW(context, struct node *, op->inputs.count);
    struct node **results = NEW(context, struct node *, op->outputs.count);
    context->place = op->place;
    for (int i = 0; i < op->inputs.count; i++)
        inputs[i] = operand_for(reader, &op->inputs.items[i]);
    if (failed(context) || (!is_end(op) && !apply_onednn_op(reader->graph, op, inputs, results)))
        return false;
    for (int i = 0; i < op->outputs.count; i++) {
        struct edge *edge = find_edge(reader, op->outputs.items[i].id);
        edge->node = results[i];
        if (!edge->node->name)
            edge->node->name = name_of(context, edge);
    }
    return true;
}

// Going back from an op that still waits leads into a cycle, and so to some op a second time.
static bool report_cycle(struct reader *reader, const struct file_op *op) {
    bool *seen = NEW(reader->context, bool, reader->file->ops.count);
    const struct edge *edge = NULL;
    do {
        seen[op - reader->file->ops.items] = true;
        int i = 0;
        do
            edge = find_edge(reader, op->inputs.items[i++].id);
        while (edge->node);
        op = edge->op;
    } while (!seen[op - reader->file->ops.items]);
    reader->context->place = op->place;
    return fail(reader->context, FAILURE_INVALID,
                "the graph has a cycle: the op depends on its own output, tensor %" PRId64,
                edge->tensor->id);
}

// Builds each op once all that it consumes is built, whatever the file's order.
static bool build_ops(struct reader *reader) {
    const struct file_op *ops = reader->file->ops.items;
    int count = reader->file->ops.count, ready_count = 0;
    int *waiting = NEW(reader->context, int, count), *ready = NEW(reader->context, int, count);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < ops[i].inputs.count; j++)
            waiting[i] += find_edge(reader, ops[i].inputs.items[j].id)->produced;
        if (waiting[i] == 0)
            ready[ready_count++] = i;
    }
    for (int next = 0; next < ready_count; next++) {
        const struct file_op *op = &ops[ready[next]];
        if (!build_op(reader, op))
            return false;
        for (int i = 0; i < op->outputs.count; i++) {
            const struct edge *edge = find_edge(reader, op->outputs.items[i].id);
            for (int j = 0; j < edge->consumers.count; j++) {
                if (--waiting[edge->consumers.items[j]] == 0)
                    ready[ready_count++] = edge->consumers.items[j];
            }
        }
    }
    for (int i = 0; i < count; i++) {
        if (waiting[i] > 0)
            return report_cycle(reader, &ops[i]);
    }
    return true;
}

struct graph *read_onednn_graph(struct context *context, const struct library *library,
                                const char *text, size_t size, const char *name) {
    const char *outer_place = context->place;
    struct reader reader = {context, graph_create(context, library)};
    reader.file = parse_onednn_file(context, text, size, name);
    if (reader.file && find_edges(&reader) &&
        add_ports(&reader, reader.file->input_ports, add_input) && build_ops(&reader) &&
        add_ports(&reader, reader.file->output_ports, add_output))
        infer_roles(reader.graph);
    context->place = outer_place;
    return failed(context) ? NULL : reader.graph;
}
