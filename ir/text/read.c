// Reading graph text, whole or in the pieces that the C API takes.
#include "ir/text/link.h"
#include "ir/text/machine.h"
#include "ir/text/parser.h"

#include <string.h>

struct reader {
    struct machine machine;
    struct parser parser;
    struct linker linker;
    struct scope scope;
    struct library local; // the file's own definitions
    struct table values;  // what the file has named, but for inputs and symbols
    node_list requests;   // of those, the results of `barrier` and `fuse`
    bool declaring;       // an unknown name is a new symbol

    const char *text, *name;
    size_t size;
};

static bool find_name(const struct reader *reader, const char *name, struct value *value) {
    const struct graph *graph = reader->machine.graph;
    size_t length = strlen(name);
    const struct value *named = table_find(&reader->values, name, length);
    struct node *input = table_find(&graph->input_names, name, length);
    const struct dim *symbol = table_find(&graph->symbol_names, name, length);
    *value = named ? *named : symbol && !input ? value_dim(symbol) : value_tensor(input);
    return named || input || symbol;
}

static bool resolve(struct scope *scope, const char *name, struct value *value) {
    struct reader *reader = scope->data;
    if (find_name(reader, name, value))
        return true;
    if (reader->declaring)
        *value = value_dim(graph_symbol(scope->graph, name));
    return reader->declaring;
}

static void open_reader(struct reader *reader, struct graph *graph, const char *text, size_t size,
                        const char *name) {
    *reader = (struct reader){
        .machine = machine_for(graph),
        .linker = {.context = graph->context, .library = graph->library, .open = true},
        .scope = {.graph = graph, .resolve = resolve, .data = reader, .named = &reader->values},
        .text = text,
        .size = size,
        .name = name,
    };
    reader->machine.in_graph_text = true;
    reader->machine.steps += (int64_t)(size < TEXT_MAX_BYTES ? size : 0) * TEXT_STEPS_PER_BYTE;
}

static struct parser *start_parsing(struct reader *reader) {
    reader->parser =
        parser_start(reader->machine.context, reader->text, reader->size, reader->name);
    return &reader->parser;
}

static struct expression *linked(struct reader *reader, struct expression *expression) {
    link_expression(&reader->linker, expression);
    return expression;
}

static const char *dtype_names(struct context *context) {
    struct text names = {0};
    for (int i = 0; i < DTYPE_COUNT; i++)
        append(context, &names, "%s%s", i ? ", " : "", dtype_table[i].name);
    return names.bytes;
}

static struct type_syntax *read_type(struct reader *reader) {
    struct type_syntax *type = parse_type(&reader->parser);
    if (type->dtype->kind != EXPRESSION_DTYPE)
        reject_at(reader->machine.context, FAILURE_INVALID, type->dtype->position,
                  "unknown dtype `%s`; expected one of %s", type->dtype->name,
                  dtype_names(reader->machine.context));
    link_type(&reader->linker, type);
    return type;
}

static struct node *add_input(struct reader *reader, const char *name,
                              const struct type_syntax *type) {
    reader->declaring = true;
    struct node *input = add_typed_input(&reader->machine, &reader->scope, name, type);
    reader->declaring = false;
    return input;
}

static void add_output(struct reader *reader, const char *name, struct node *node,
                       const struct expression *strides) {
    struct machine *machine = &reader->machine;
    reader->declaring = true;
    const struct dim *const *dims = evaluate_strides(machine, &reader->scope, strides, node->rank);
    reader->declaring = false;
    graph_add_output(machine->graph, name, node, dims);
    machine_check(machine);
}

// ---- Whole files --------------------------------------------------------------------------------

static void require_new(struct reader *reader, const char *name, struct position position) {
    struct value value;
    if (find_name(reader, name, &value))
        reject_at(reader->machine.context, FAILURE_INVALID, position,
                  "`%s` is already defined; expected a new name", name);
}

static bool is_firm_request(const struct node *node) {
    return node->op == OP_BARRIER ||
           (node->op == OP_BESIDE && strcmp(node->attributes[0]->text, "fail") == 0);
}

static void define(struct reader *reader, const char *name, struct value value) {
    struct context *context = reader->machine.context;
    *table_slot(context, &reader->values, name, strlen(name)) =
        duplicate(context, &value, sizeof value);
    if (value.kind == VALUE_TENSOR && !value.node->name)
        value.node->name = name;
    if (value.kind == VALUE_TENSOR && is_firm_request(value.node))
        PUSH(context, reader->requests, value.node);
}

static const char *read_new_name(struct reader *reader) {
    struct position position = current(&reader->parser)->position;
    const char *name = parse_name(&reader->parser);
    require_new(reader, name, position);
    return name;
}

static void check_type(struct reader *reader, struct value value, const struct type_syntax *type) {
    struct machine *machine = &reader->machine;
    const struct dim *shape[MAX_RANK];
    struct node stated = {.dtype = (enum dtype)type->dtype->integer, .shape = shape};
    struct value extents = machine_evaluate(machine, &reader->scope, type->shape);
    visit_position(machine, type->dtype->position);
    stated.rank = as_shape(machine, extents, shape);
    if (type->strides || type->constant || type->role != ROLE_DATA)
        machine_reject(machine,
                       "expected only a dtype and a shape here; an output's strides come last");
    if (value.kind != VALUE_TENSOR || value.node->dtype != stated.dtype ||
        !same_shape(value.node, &stated))
        reject_value(machine, type_text(machine->context, machine->graph, &stated), value);
}

// `[: type] = expression`.
static struct value read_value(struct reader *reader) {
    struct parser *parser = &reader->parser;
    const struct type_syntax *type = take(parser, ":") ? read_type(reader) : NULL;
    expect(parser, "=");
    struct value value = machine_evaluate(&reader->machine, &reader->scope,
                                          linked(reader, parse_expressions(parser)));
    if (!type)
        return value;
    value = migrate_result(&reader->machine, value, (enum dtype)type->dtype->integer);
    check_type(reader, value, type);
    return value;
}

static void read_binding(struct reader *reader) {
    struct machine *machine = &reader->machine;
    struct position position = current(&reader->parser)->position;
    if (!at_name(&reader->parser))
        reject_token(&reader->parser, "`input`, `output` or `name = value`");
    name_list names = {0};
    do
        PUSH(machine->context, names, read_new_name(reader));
    while (take(&reader->parser, ","));
    struct value value = read_value(reader);
    if (names.count > 1 && (value.kind != VALUE_LIST || value.count != names.count)) {
        visit_position(machine, position);
        reject_value(machine, formatted(machine->context, "%d values", names.count), value);
    }
    for (int i = 0; i < names.count; i++) {
        require_new(reader, names.items[i], position);
        define(reader, names.items[i], names.count > 1 ? value.items[i] : value);
    }
}

static void read_updated_input(struct reader *reader) {
    struct machine *machine = &reader->machine;
    struct position position = current(&reader->parser)->position;
    const char *name = parse_name(&reader->parser);
    struct node *input = table_find(&machine->graph->input_names, name, strlen(name));
    if (!input)
        reject_at(machine->context, FAILURE_INVALID, position,
                  "`%s` is not an input; expected the input that this output updates", name);
    visit_position(machine, position);
    graph_declare_update(machine->graph, input);
    machine_check(machine);
}

static void read_output(struct reader *reader) {
    struct machine *machine = &reader->machine;
    struct parser *parser = &reader->parser;
    struct position position = current(parser)->position;
    const char *name = parse_name(parser);
    struct value value;
    bool known = find_name(reader, name, &value);
    bool is_given = token_is(current(parser), "=") || token_is(current(parser), ":");
    if (is_given)
        value = read_value(reader);
    visit_position(machine, position);
    if (!is_given && !known)
        reject_name(machine, &reader->scope, name);
    struct node *node = as_lone_operand(machine, value);
    if (!known)
        define(reader, name, value_tensor(node));
    bool strided = take_in_line(parser, "strides");
    add_output(reader, name, node, strided ? linked(reader, parse_expression(parser)) : NULL);
    if (take_in_line(parser, "updates"))
        read_updated_input(reader);
}

static void read_statement(struct reader *reader) {
    struct parser *parser = &reader->parser;
    if (take_keyword(parser, "input")) {
        const char *name = read_new_name(reader);
        expect(parser, ":");
        add_input(reader, name, read_type(reader));
    } else if (take_keyword(parser, "output")) {
        read_output(reader);
    } else if (take_keyword(parser, "symbol")) {
        do
            graph_symbol(reader->machine.graph, read_new_name(reader));
        while (take_in_line(parser, ","));
    } else {
        read_binding(reader);
    }
    end_statement(parser);
}

static bool at_keyword(const struct parser *parser, const char *word) {
    struct parser ahead = *parser;
    return take_keyword(&ahead, word);
}

static void read_item(struct reader *reader) {
    struct context *context = reader->machine.context;
    struct parser *parser = &reader->parser;
    struct definition *definition = parse_definition(parser);
    if (definition) {
        definition->inline_only = true;
        library_add_definition(context, &reader->local, definition, true);
        link_definition(context, &reader->local, definition);
    } else if (at_keyword(parser, "require")) {
        struct syntax_statement requirement = parse_statement(parser);
        struct value unused;
        link_statement(&reader->linker, &requirement, false);
        machine_execute(&reader->machine, &reader->scope, &requirement, 1, &unused);
    } else if (at_keyword(parser, "rule") || at_keyword(parser, "grad")) {
        reject_at(context, FAILURE_INVALID, current(parser)->position,
                  "rules and gradients belong in a .rules file; expected a graph");
    } else {
        read_statement(reader);
    }
}

// Unused values are dropped, which must not take with it what the file asks of grouping.
static void reject_unused_requests(struct reader *reader) {
    struct graph *graph = reader->machine.graph;
    struct context *context = graph->context;
    if (reader->requests.count == 0)
        return;
    bool *is_live = NEW(context, bool, graph->node_count);
    node_list order = graph_order(context, graph);
    for (int i = 0; i < order.count; i++)
        is_live[order.items[i]->id] = true;
    for (int i = 0; i < reader->requests.count; i++) {
        const struct node *request = reader->requests.items[i];
        context->place = request->place;
        if (!is_live[request->id])
            machine_reject(&reader->machine,
                           "no output needs `%s`, so its `%s` has no effect; use it in place of "
                           "the first operand",
                           request->name, request->op == OP_BARRIER ? "barrier" : "fuse");
    }
}

static void read_graph(struct machine *machine, void *data) {
    struct reader *reader = data;
    struct parser *parser = start_parsing(reader);
    reader->local = library_extending(machine->graph->library);
    reader->linker.library = &reader->local;
    machine->verbatim = machine->set_places = true;
    parse_version(parser);
    while (current(parser)->kind != TOKEN_END) {
        visit_position(machine, current(parser)->position);
        read_item(reader);
    }
    reject_unused_requests(reader);
}

struct graph *text_parse_graph(struct context *context, const struct library *library,
                               const char *text, size_t size, const char *name) {
    struct reader reader;
    open_reader(&reader, graph_create(context, library), text, size, name ? name : "graph");
    return machine_run(&reader.machine, read_graph, &reader) ? reader.machine.graph : NULL;
}

// ---- Pieces -------------------------------------------------------------------------------------

struct piece {
    struct reader reader;
    const char *name; // of a port
    const struct value *operands;
    int count;
    bool tensor; // is what the caller wants
    struct value value;
};

static void expect_end(struct parser *parser) {
    if (current(parser)->kind != TOKEN_END)
        reject_token(parser, "nothing more");
}

static void read_input_piece(struct machine *machine, void *data) {
    (void)machine;
    struct piece *piece = data;
    struct parser *parser = start_parsing(&piece->reader);
    const struct type_syntax *type = read_type(&piece->reader);
    expect_end(parser);
    piece->value = value_tensor(add_input(&piece->reader, piece->name, type));
}

static struct expression *read_whole_expression(struct reader *reader) {
    struct parser *parser = start_parsing(reader);
    struct expression *expression = parse_expressions(parser);
    expect_end(parser);
    return linked(reader, expression);
}

static void read_output_piece(struct machine *machine, void *data) {
    (void)machine;
    struct piece *piece = data;
    add_output(&piece->reader, piece->name, piece->value.node,
               read_whole_expression(&piece->reader));
}

static void read_expression_piece(struct machine *machine, void *data) {
    struct piece *piece = data;
    struct reader *reader = &piece->reader;
    for (int i = 0; i < piece->count; i++) {
        const char *name = formatted(machine->context, "$%d", i);
        *table_slot(machine->context, &reader->values, name, strlen(name)) =
            (void *)&piece->operands[i];
    }
    struct value value = machine_evaluate(machine, &reader->scope, read_whole_expression(reader));
    piece->value = piece->tensor ? value_tensor(as_lone_operand(machine, value)) : value;
}

// `kind` stands for the text in messages, unless the caller has given the context a place.
static struct value read_piece(struct graph *graph, struct piece *piece, const char *text,
                               const char *kind, void (*work)(struct machine *, void *)) {
    open_reader(&piece->reader, graph, text, strlen(text), graph->context->place ? NULL : kind);
    return machine_run(&piece->reader.machine, work, piece) ? piece->value : (struct value){0};
}

struct node *text_add_input(struct graph *graph, const char *name, const char *type) {
    return read_piece(graph, &(struct piece){.name = name}, type, "type", read_input_piece).node;
}

bool text_add_output(struct graph *graph, const char *name, struct node *node,
                     const char *strides) {
    if (!strides || !node)
        return graph_add_output(graph, name, node, NULL);
    struct piece piece = {.name = name, .value = value_tensor(node)};
    return read_piece(graph, &piece, strides, "strides", read_output_piece).node != NULL;
}

struct value text_evaluate(struct graph *graph, const char *expression,
                           const struct value *operands, int count) {
    struct piece piece = {.operands = operands, .count = count};
    return read_piece(graph, &piece, expression, "expression", read_expression_piece);
}

struct node *text_apply(struct graph *graph, const char *expression, struct node *const *operands,
                        int count) {
    struct piece piece = {.operands = value_tensors(graph->context, operands, count).items,
                          .count = count,
                          .tensor = true};
    return read_piece(graph, &piece, expression, "expression", read_expression_piece).node;
}
