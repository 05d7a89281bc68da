// Printing a graph as text that reads back as the same graph.
#include "ir/text/machine.h"
#include "ir/text/parser.h"

#include <string.h>

struct printer {
    struct context *context;
    const struct graph *graph;
    node_list order;
    const char **names; // for each id; NULL for a value that is only ever written as a literal
    struct table taken;
    struct text text;
};

static const char *const infix_spellings[OP_COUNT] = {
    [OP_ADD] = "+", [OP_SUB] = "-", [OP_MUL] = "*", [OP_DIV] = "/", [OP_AND] = "&", [OP_OR] = "|",
    [OP_XOR] = "^", [OP_EQ] = "==", [OP_NE] = "!=", [OP_LT] = "<",  [OP_LE] = "<=",
};

// The number that a rank-0 constant is, or NULL if only its bytes can spell it.
static const char *number_text(const struct printer *printer, const struct node *node) {
    if (node->op != OP_CONSTANT || node->rank != 0)
        return NULL;
    struct value data = constant_data(printer->context, node);
    if (data.kind != VALUE_LIST)
        return NULL;
    return data.items[0].kind == VALUE_REAL
               ? real_spelling(printer->context, data.items[0].real, node->dtype)
               : value_spelling(printer->context, printer->graph, data.items[0]);
}

// The constant that a literal beside a tensor would turn into `node`, or NULL.
static const struct node *literal_source(const struct node *node) {
    if (node->op == OP_BROADCAST && node->rank > 0)
        node = node->operands[0];
    return node->op == OP_CONSTANT && node->rank == 0 ? node : NULL;
}

// An operand as a literal, or NULL if it must be named. A literal takes its shape from any other
// operand, and its dtype from any but a condition.
static const char *literal_text(const struct printer *printer, const struct node *user, int index) {
    const struct node *source = literal_source(user->operands[index]);
    if (!source || !op_is_arithmetic(user->op))
        return NULL;
    bool shaped = false, typed = false;
    for (int i = 0; i < user->operand_count; i++) {
        bool named = !literal_source(user->operands[i]);
        shaped |= named;
        typed |= named && (user->op != OP_SELECT || i > 0);
    }
    const char *number = shaped ? number_text(printer, source) : NULL;
    if (!number || typed)
        return number;
    return formatted(printer->context, "%s(%s)", dtype_table[source->dtype].name, number);
}

static bool claim(struct printer *printer, const char *name) {
    void **slot = table_slot(printer->context, &printer->taken, name, strlen(name));
    bool vacant = !*slot;
    *slot = printer;
    return vacant;
}

static void give_name(struct printer *printer, const struct node *node, const char *name) {
    if (name && !printer->names[node->id] && claim(printer, name))
        printer->names[node->id] = text_quote_name(printer->context, name);
}

// For each id, whether the value needs a line of its own.
static const bool *find_needed(const struct printer *printer) {
    const struct graph *graph = printer->graph;
    bool *needed = NEW(printer->context, bool, graph->node_count);
    for (int i = 0; i < graph->outputs.count; i++)
        needed[graph->outputs.items[i].node->id] = true;
    for (int i = printer->order.count - 1; i >= 0; i--) {
        const struct node *node = printer->order.items[i];
        for (int j = 0; needed[node->id] && j < node->operand_count; j++)
            needed[node->operands[j]->id] |= !literal_text(printer, node, j);
    }
    return needed;
}

static struct printer printer_for(struct context *context, const struct graph *graph) {
    struct printer printer = {context, graph, graph_order(context, graph),
                              NEW(context, const char *, graph->node_count)};
    for (int i = 0; i < graph->inputs.count; i++)
        give_name(&printer, graph->inputs.items[i].node, graph->inputs.items[i].name);
    for (int i = 0; i < graph->symbols.count; i++)
        claim(&printer, graph->symbols.items[i]);
    for (int i = 0; i < graph->outputs.count; i++) {
        give_name(&printer, graph->outputs.items[i].node, graph->outputs.items[i].name);
        claim(&printer, graph->outputs.items[i].name);
    }
    const bool *needed = find_needed(&printer);
    for (int i = 0; i < printer.order.count; i++)
        if (needed[printer.order.items[i]->id])
            give_name(&printer, printer.order.items[i], printer.order.items[i]->name);
    int serial = 0;
    for (int i = 0; i < printer.order.count; i++) {
        const struct node *node = printer.order.items[i];
        while (needed[node->id] && !printer.names[node->id])
            give_name(&printer, node, formatted(context, "t%d", ++serial));
    }
    return printer;
}

const char *const *text_node_names(struct context *context, const struct graph *graph) {
    return printer_for(context, graph).names;
}

#define PRINT(printer, ...) append((printer)->context, &(printer)->text, __VA_ARGS__)

// `reals` is the type that a real will be rounded to.
static void print_value(struct printer *printer, struct value value, enum dtype reals) {
    if (value.kind == VALUE_TENSOR) {
        PRINT(printer, "%s", printer->names[value.node->id]);
    } else if (value.kind == VALUE_REAL) {
        PRINT(printer, "%s", real_spelling(printer->context, value.real, reals));
    } else if (value.kind == VALUE_LIST) {
        PRINT(printer, "[");
        for (int i = 0; i < value.count; i++) {
            PRINT(printer, "%s", i ? ", " : "");
            print_value(printer, value.items[i], reals);
        }
        PRINT(printer, "]");
    } else {
        PRINT(printer, "%s", value_spelling(printer->context, printer->graph, value));
    }
}

static void print_dims(struct printer *printer, const char *before, const struct dim *const *dims,
                       int count) {
    PRINT(printer, "%s", before);
    print_value(printer, value_dims(printer->context, dims, count), DTYPE_F64);
}

static void print_heading(struct printer *printer, const struct node *node) {
    PRINT(printer, "%s: ", printer->names[node->id]);
    print_dims(printer, dtype_table[node->dtype].name, node->shape, node->rank);
}

static const char *operand_text(const struct printer *printer, const struct node *user, int index) {
    const char *literal = literal_text(printer, user, index);
    return literal ? literal : printer->names[user->operands[index]->id];
}

static const char *callee_text(const struct printer *printer, const struct node *node) {
    const struct callee *callee = node_callee(printer->graph, node);
    const char *title = callee_title(printer->context, printer->graph->library, callee);
    return after_builtin_prefix(title) ? title : text_quote_name(printer->context, title);
}

static void print_elementwise(struct printer *printer, const struct node *node) {
    const char *first = operand_text(printer, node, 0);
    if (infix_spellings[node->op]) {
        PRINT(printer, "%s %s %s", first, infix_spellings[node->op],
              operand_text(printer, node, 1));
    } else if (node->op == OP_NEG || node->op == OP_NOT) {
        PRINT(printer, "%s%s", node->op == OP_NEG ? "-" : "~", first);
    } else {
        PRINT(printer, "%s(%s", callee_text(printer, node), first);
        for (int i = 1; i < node->operand_count; i++)
            PRINT(printer, ", %s", operand_text(printer, node, i));
        PRINT(printer, ")");
    }
}

// Whether leaving the argument out is known to give exactly it.
static bool is_default(const struct expression *fallback, struct value value) {
    switch (fallback ? fallback->kind : EXPRESSION_NAME) {
    case EXPRESSION_NONE:
        return value.kind == VALUE_NONE;
    case EXPRESSION_BOOL:
        return value.kind == VALUE_BOOL && value.truth == fallback->integer;
    case EXPRESSION_INTEGER:
        return value.kind == VALUE_DIM && dim_equals(value.dim, fallback->integer);
    case EXPRESSION_REAL:
        return value.kind == VALUE_REAL && value.real == fallback->real && value.real != 0;
    case EXPRESSION_DTYPE:
        return value.kind == VALUE_DTYPE && value.dtype == fallback->integer;
    case EXPRESSION_TEXT:
        return value.kind == VALUE_TEXT && strcmp(value.text, fallback->name) == 0;
    default:
        return false;
    }
}

static void print_call(struct printer *printer, const struct node *node) {
    struct context *context = printer->context;
    const struct callee *callee = node_callee(printer->graph, node);
    const struct value *arguments = node_arguments(context, node);
    PRINT(printer, "%s(", callee_text(printer, node));
    bool by_name = false;
    const char *separator = "";
    for (int i = 0; i < callee->parameter_count; i++) {
        const struct parameter *parameter = &callee->parameters[i];
        bool omitted = is_default(parameter->fallback, arguments[i]);
        // A bare integer or an option says little without its name.
        by_name |= omitted || (i > 0 && arguments[i].kind == VALUE_DIM) ||
                   (parameter->fallback && arguments[i].kind != VALUE_TENSOR);
        if (omitted)
            continue;
        PRINT(printer, "%s%s%s", separator,
              by_name ? text_quote_name(context, parameter->name) : "", by_name ? "=" : "");
        separator = ", ";
        if (op_takes_op(node->op) && i == 0)
            PRINT(printer, "%s", arguments[i].text);
        else
            print_value(printer, arguments[i], node->op == OP_CONSTANT ? node->dtype : DTYPE_F64);
    }
    PRINT(printer, ")");
}

static void print_node(struct printer *printer, const struct node *node) {
    const char *number = number_text(printer, node);
    print_heading(printer, node);
    PRINT(printer, " = ");
    if (number)
        PRINT(printer, "%s(%s)", dtype_table[node->dtype].name, number);
    else if (op_is_arithmetic(node->op))
        print_elementwise(printer, node);
    else
        print_call(printer, node);
}

const char *text_print_statements(struct context *context, const struct graph *graph,
                                  node_list nodes, const char **names) {
    struct printer printer = {context, graph, nodes, names};
    for (int i = 0; i < nodes.count; i++) {
        PRINT(&printer, "%s", i ? "; " : "");
        print_node(&printer, nodes.items[i]);
    }
    return text_string(&printer.text);
}

static void print_input(struct printer *printer, const struct port *port) {
    PRINT(printer, "input ");
    print_heading(printer, port->node);
    if (port->strides)
        print_dims(printer, " strides ", port->strides, port->node->rank);
    if (port->constant)
        PRINT(printer, " constant");
    if (port->role != ROLE_DATA)
        PRINT(printer, " role %s", role_names[port->role]);
    PRINT(printer, "\n");
}

static void print_output(struct printer *printer, const struct port *port) {
    const char *name = text_quote_name(printer->context, port->name);
    PRINT(printer, "output %s", name);
    if (strcmp(name, printer->names[port->node->id]) != 0)
        PRINT(printer, " = %s", printer->names[port->node->id]);
    if (port->strides)
        print_dims(printer, " strides ", port->strides, port->node->rank);
    if (port->updates)
        PRINT(printer, " updates %s", printer->names[port->updates->id]);
    PRINT(printer, "\n");
}

const char *text_print_graph(struct context *context, const struct graph *graph) {
    struct printer state = printer_for(context, graph), *printer = &state;
    PRINT(printer, "gradfuse %d\n\n", TEXT_VERSION);
    for (int i = 0; i < graph->symbols.count; i++)
        PRINT(printer, "%s%s%s", i ? ", " : "symbol ",
              text_quote_name(context, graph->symbols.items[i]),
              i == graph->symbols.count - 1 ? "\n" : "");
    for (int i = 0; i < graph->requirements.count; i++)
        PRINT(printer, "require %s >= 0\n",
              value_spelling(context, graph, value_dim(graph->requirements.items[i])));
    for (int i = 0; i < graph->inputs.count; i++)
        print_input(printer, &graph->inputs.items[i]);
    PRINT(printer, "\n");
    size_t length = printer->text.length;
    for (int i = 0; i < printer->order.count; i++) {
        const struct node *node = printer->order.items[i];
        if (node->op == OP_INPUT || !printer->names[node->id])
            continue;
        print_node(printer, node);
        PRINT(printer, "\n");
    }
    PRINT(printer, "%s", printer->text.length > length ? "\n" : "");
    for (int i = 0; i < graph->outputs.count; i++)
        print_output(printer, &graph->outputs.items[i]);
    return printer->text.bytes;
}
