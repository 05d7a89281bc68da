// A value that several kernels compute is drawn in each of them. What reaches memory is filled in,
// and only such values have arrows that leave a cluster.
#include "ir/scalar.h"
#include "ir/text.h"
#include "jit/dump.h"

// Kinds of kernel take these in turn.
static const char *const colours[] = {"#eef6ee", "#eaf1fb", "#fbeeea"};

enum {
    OUTSIDE = -1
};

struct drawing {
    struct context *context;
    const struct plan *plan;
    const char *const *names;
    int *stored_by; // for each id, a kernel or OUTSIDE
    int *drawn_in;  // for each id, 1 + the last kernel that draws it
    bool *drawn_outside;
    struct text clusters, outside, arrows;
};

// For a quoted string. Graphviz reads entities there too.
static const char *escaped(struct context *context, const char *text) {
    struct text result = {0};
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            append(context, &result, "\\%c", *text);
        else if (*text == '&')
            append(context, &result, "&amp;");
        else
            append(context, &result, "%c", (unsigned char)*text < ' ' ? '?' : *text);
    }
    return text_string(&result);
}

static const char *label(const struct drawing *drawing, const char *title,
                         const struct node *node) {
    struct context *context = drawing->context;
    return formatted(context, "label=\"%s\\n%s\"", escaped(context, title),
                     escaped(context, type_text(context, drawing->plan->graph, node)));
}

static const char *node_title(const struct drawing *drawing, const struct node *node) {
    const char *name = drawing->names[node->id];
    bool spelled = node->op == OP_CONTRACT || op_takes_op(node->op);
    if (node->op == OP_INPUT)
        return drawing->plan->graph->inputs.items[node_integer(node, 0)].name;
    if (node->op == OP_CONSTANT && node->rank == 0) {
        union scalar value = scalar_load(node->dtype, node->attributes[2]->text, 0);
        return formatted(drawing->context, "%g", scalar_cast(node->dtype, DTYPE_F64, value).real);
    }
    return formatted(drawing->context, "%s%s%s%s%s", name ? name : "", name ? " = " : "",
                     op_table[node->op].name, spelled ? " " : "",
                     spelled ? node->attributes[0]->text : "");
}

static const char *identifier(const struct drawing *drawing, const struct node *node, int kernel) {
    return kernel == OUTSIDE ? formatted(drawing->context, "v%d", node->id)
                             : formatted(drawing->context, "v%d_%d", node->id, kernel);
}

// Where `kernel` gets the value from, drawing it outside the clusters if no kernel stores it.
static const char *source(struct drawing *drawing, const struct node *node, int kernel) {
    if (kernel != OUTSIDE && drawing->drawn_in[node->id] == kernel + 1)
        return identifier(drawing, node, kernel);
    const char *name = identifier(drawing, node, drawing->stored_by[node->id]);
    if (drawing->stored_by[node->id] == OUTSIDE && !drawing->drawn_outside[node->id]) {
        drawing->drawn_outside[node->id] = true;
        append(drawing->context, &drawing->outside,
               "  %s [%s, shape=ellipse, fillcolor=\"#e4e4e4\"];\n", name,
               label(drawing, node_title(drawing, node), node));
    }
    return name;
}

static void draw_arrows(struct drawing *drawing, const struct node *node, int kernel) {
    for (int i = 0; i < source_count(node); i++) {
        const struct node *operand = node->operands[i];
        const char *from = source(drawing, operand, kernel);
        append(drawing->context, &drawing->arrows, "  %s -> %s%s;\n", from,
               identifier(drawing, node, kernel),
               drawing->drawn_in[operand->id] == kernel + 1 ? "" : " [penwidth=2]");
    }
}

static void draw_kernel(struct drawing *drawing, int k) {
    struct context *context = drawing->context;
    const struct kernel *kernel = drawing->plan->kernels.items[k];
    const char *shape = shape_text(context, drawing->plan->graph, kernel->shape, kernel->rank);
    append(context, &drawing->clusters,
           "  subgraph cluster_%d {\n    label=\"kernel %d: %s %s%s\";\n    fillcolor=\"%s\";\n", k,
           k, kernel_name(kernel), escaped(context, shape), kernel->prepares ? ", once" : "",
           colours[kernel->kind % COUNT_OF(colours)]);
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].stored)
            drawing->stored_by[kernel->members.items[i].node->id] = k;
    node_list nodes = kernel_footprint(context, drawing->plan, kernel).computed;
    for (int i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        bool stored = drawing->stored_by[node->id] == k;
        if (node->op == OP_INPUT && !stored)
            continue;
        drawing->drawn_in[node->id] = k + 1;
        append(context, &drawing->clusters, "    %s [%s%s%s];\n", identifier(drawing, node, k),
               label(drawing, node_title(drawing, node), node),
               stored ? ", fillcolor=\"#ffe9a8\"" : "", is_product(node) ? ", penwidth=2" : "");
        draw_arrows(drawing, node, k);
    }
    append(context, &drawing->clusters, "  }\n");
}

static void draw_outputs(struct drawing *drawing) {
    const struct graph *graph = drawing->plan->graph;
    for (int i = 0; i < graph->outputs.count; i++) {
        const struct port *port = &graph->outputs.items[i];
        append(drawing->context, &drawing->outside,
               "  output_%d [%s, shape=ellipse, peripheries=2, fillcolor=\"#e4e4e4\"];\n", i,
               label(drawing, port->name, port->node));
    }
    for (int i = 0; i < drawing->plan->destinations.count; i++) {
        const struct destination *at = &drawing->plan->destinations.items[i];
        const char *from = source(drawing, at->node, OUTSIDE);
        append(drawing->context, &drawing->arrows, "  %s -> output_%d [penwidth=2];\n", from,
               at->output);
    }
}

const char *plan_dot(struct context *context, const struct plan *plan) {
    int count = plan->graph->node_count;
    struct drawing drawing = {context,
                              plan,
                              text_node_names(context, plan->graph),
                              NEW(context, int, count),
                              NEW(context, int, count),
                              NEW(context, bool, count)};
    if (!drawing.names)
        return NULL;
    for (int i = 0; i < count; i++)
        drawing.stored_by[i] = OUTSIDE;
    for (int k = 0; k < plan->kernels.count; k++)
        draw_kernel(&drawing, k);
    draw_outputs(&drawing);
    return formatted(context,
                     "digraph plan {\n"
                     "  graph [fontname=Helvetica, fontsize=13, labeljust=l, ranksep=0.3,\n"
                     "         style=\"rounded,filled\", color=\"#909090\"];\n"
                     "  node [fontname=Helvetica, fontsize=10, shape=box, style=filled,\n"
                     "        fillcolor=white];\n"
                     "  edge [color=\"#505050\", arrowsize=0.7];\n"
                     "%s%s%s}\n",
                     text_string(&drawing.outside), text_string(&drawing.clusters),
                     text_string(&drawing.arrows));
}
