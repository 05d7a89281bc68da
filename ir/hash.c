#include "ir/hash.h"

#include "ir/node.h"

#include <stdlib.h>
#include <string.h>

// ---- The order of the ports ---------------------------------------------------------------------

// A sketch hashes what does not depend on any numbering. It only sorts, so collisions are harmless.
static uint64_t mix(uint64_t sketch, uint64_t value) {
    sketch = (sketch ^ value) * 0x9E3779B97F4A7C15U;
    return sketch ^ (sketch >> 29);
}

static uint64_t sketch_attribute(const struct attribute *attribute) {
    uint64_t sketch = attribute->kind;
    switch (attribute->kind) {
    case ATTRIBUTE_DIM:
        return mix(mix(sketch, (uint64_t)attribute->dim->constant), attribute->dim->term_count);
    case ATTRIBUTE_REAL:
        return digest_of((struct bytes){(const char *)&attribute->real, sizeof attribute->real})
            .low;
    case ATTRIBUTE_DTYPE:
        return mix(sketch, attribute->dtype);
    case ATTRIBUTE_TEXT:
        return digest_of((struct bytes){attribute->text, attribute->count}).low;
    case ATTRIBUTE_LIST:
        for (size_t i = 0; i < attribute->count; i++)
            sketch = mix(sketch, sketch_attribute(attribute->items[i]));
    }
    return sketch;
}

// An input's first attribute is its position, which the canonical form replaces.
static int first_attribute(const struct node *node) {
    return node->op == OP_INPUT;
}

static const uint64_t *sketch_nodes(struct context *context, const struct graph *graph) {
    uint64_t *sketches = NEW(context, uint64_t, graph->node_count);
    node_list order = graph_order(context, graph);
    for (int n = 0; n < order.count; n++) {
        const struct node *node = order.items[n];
        uint64_t sketch = mix(1, node->op);
        for (int i = first_attribute(node); i < OP_MAX_ATTRIBUTES && node->attributes[i]; i++)
            sketch = mix(sketch, sketch_attribute(node->attributes[i]));
        for (int i = 0; i < node->operand_count; i++)
            sketch = mix(sketch, sketches[node->operands[i]->id]);
        sketches[node->id] = sketch;
    }
    return sketches;
}

struct ranked {
    uint64_t rank;
    int position;
};

static int compare_ranked(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : a->position - b->position;
}

// A numbering that is being made.
struct counter {
    int count;
    int *own, *canonical;
};

static struct counter counter_create(struct context *context, int capacity) {
    struct counter counter = {0, NEW(context, int, capacity), NEW(context, int, capacity)};
    for (int i = 0; i < capacity; i++)
        counter.canonical[i] = -1;
    return counter;
}

static int meet(struct counter *counter, int own) {
    if (counter->canonical[own] < 0) {
        counter->own[counter->count] = own;
        counter->canonical[own] = counter->count++;
    }
    return counter->canonical[own];
}

static struct numbering counted(struct counter counter) {
    return (struct numbering){counter.count, counter.own, counter.canonical};
}

static struct numbering number_outputs(struct context *context, const struct graph *graph) {
    int count = graph->outputs.count;
    const uint64_t *sketches = count > 1 ? sketch_nodes(context, graph) : NULL;
    struct ranked *ranks = NEW(context, struct ranked, count + 1);
    for (int i = 0; i < count; i++)
        ranks[i] = (struct ranked){sketches ? sketches[graph->outputs.items[i].node->id] : 0, i};
    qsort(ranks, (size_t)count, sizeof *ranks, compare_ranked);
    struct counter counter = counter_create(context, count);
    for (int i = 0; i < count; i++)
        meet(&counter, ranks[i].position);
    return counted(counter);
}

static struct numbering number_inputs(struct context *context, const struct graph *graph,
                                      node_list order) {
    struct counter counter = counter_create(context, graph->inputs.count);
    for (int n = 0; n < order.count; n++)
        if (order.items[n]->op == OP_INPUT)
            meet(&counter, (int)node_integer(order.items[n], 0));
    for (int i = 0; i < graph->inputs.count; i++)
        meet(&counter, i);
    return counted(counter);
}

// ---- Writing ------------------------------------------------------------------------------------

// Atoms and symbolic dims are defined once and then named by number, since they share parts.
struct writer {
    struct context *context;
    struct text definitions, body;
    struct table defined;
    int definition_count;
    struct counter symbols;
};

static void put(struct writer *writer, struct text *text, int64_t number) {
    if (number >= 0 && number < 0x40 && text->length + 1 < text->capacity) {
        text->bytes[text->length++] = (char)(number << 1);
        return;
    }
    unsigned char bytes[10];
    size_t size = 0;
    uint64_t rest = ((uint64_t)number << 1) ^ (number < 0 ? UINT64_MAX : 0);
    for (; rest >= 0x80; rest >>= 7)
        bytes[size++] = (unsigned char)(rest | 0x80);
    bytes[size++] = (unsigned char)rest;
    append_bytes(writer->context, text, bytes, size);
}

static int **definition_slot(struct writer *writer, const void *thing) {
    return (int **)table_slot(writer->context, &writer->defined, (void *)&thing, sizeof thing);
}

static int finish_definition(struct writer *writer, int **slot) {
    *slot = NEW(writer->context, int, 1);
    return **slot = writer->definition_count++;
}

static int define_dim(struct writer *writer, const struct dim *dim);

static int define_atom(struct writer *writer, const struct atom *atom) {
    int **slot = definition_slot(writer, atom);
    if (*slot)
        return **slot;
    bool symbol = atom->kind == ATOM_SYMBOL;
    int left = symbol ? meet(&writer->symbols, atom->symbol) : define_dim(writer, atom->left);
    int right = symbol ? 0 : define_dim(writer, atom->right);
    bool swaps = (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) && left > right;
    put(writer, &writer->definitions, -1 - (int)atom->kind);
    put(writer, &writer->definitions, swaps ? right : left);
    put(writer, &writer->definitions, swaps ? left : right);
    return finish_definition(writer, slot);
}

struct numbered_term {
    int degree, factors[DIM_MAX_DEGREE];
    int64_t coefficient;
};

static int compare_integers(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static int compare_terms(const void *left, const void *right) {
    const struct numbered_term *a = left, *b = right;
    return a->degree != b->degree ? a->degree - b->degree
                                  : memcmp(a->factors, b->factors, sizeof a->factors);
}

static int define_dim(struct writer *writer, const struct dim *dim) {
    int **slot = definition_slot(writer, dim);
    if (*slot)
        return **slot;
    struct numbered_term *terms = NEW(writer->context, struct numbered_term, dim->term_count + 1);
    for (int t = 0; t < dim->term_count; t++) {
        terms[t].degree = dim->terms[t].degree;
        terms[t].coefficient = dim->terms[t].coefficient;
        for (int f = 0; f < terms[t].degree; f++)
            terms[t].factors[f] = define_atom(writer, dim->terms[t].factors[f]);
        qsort(terms[t].factors, (size_t)terms[t].degree, sizeof(int), compare_integers);
    }
    qsort(terms, (size_t)dim->term_count, sizeof *terms, compare_terms);
    put(writer, &writer->definitions, dim->term_count);
    put(writer, &writer->definitions, dim->constant);
    for (int t = 0; t < dim->term_count; t++) {
        put(writer, &writer->definitions, terms[t].coefficient);
        put(writer, &writer->definitions, terms[t].degree);
        for (int f = 0; f < terms[t].degree; f++)
            put(writer, &writer->definitions, terms[t].factors[f]);
    }
    return finish_definition(writer, slot);
}

static void write_number(struct writer *writer, int64_t number) {
    put(writer, &writer->body, number);
}

static void write_dim(struct writer *writer, const struct dim *dim) {
    write_number(writer, dim_is_constant(dim));
    write_number(writer, dim_is_constant(dim) ? dim->constant : define_dim(writer, dim));
}

static void write_attribute(struct writer *writer, const struct attribute *attribute) {
    write_number(writer, attribute->kind);
    switch (attribute->kind) {
    case ATTRIBUTE_DIM:
        write_dim(writer, attribute->dim);
        break;
    case ATTRIBUTE_REAL:
        append_bytes(writer->context, &writer->body, &attribute->real, sizeof attribute->real);
        break;
    case ATTRIBUTE_DTYPE:
        write_number(writer, attribute->dtype);
        break;
    case ATTRIBUTE_TEXT:
        write_number(writer, (int64_t)attribute->count);
        append_bytes(writer->context, &writer->body, attribute->text, attribute->count);
        break;
    case ATTRIBUTE_LIST:
        write_number(writer, (int64_t)attribute->count);
        for (size_t i = 0; i < attribute->count; i++)
            write_attribute(writer, attribute->items[i]);
    }
}

static void write_ports(struct writer *writer, const struct port *ports, struct numbering order,
                        const int *positions) {
    write_number(writer, order.count);
    for (int i = 0; i < order.count; i++) {
        const struct port *port = &ports[order.own[i]];
        const struct dim *const *strides = port_strides(writer->context, port);
        write_number(writer, positions[port->node->id]);
        write_number(writer, port->constant);
        write_number(writer, port->node->dtype);
        write_number(writer, port->node->rank);
        for (int axis = 0; axis < port->node->rank; axis++) {
            write_dim(writer, port->node->shape[axis]);
            if (!dim_equals(port->node->shape[axis], 1))
                write_dim(writer, strides[axis]);
        }
    }
}

static void write_updates(struct writer *writer, const struct graph *graph,
                          const struct canonical_form *form) {
    for (int i = 0; i < form->outputs.count; i++) {
        int input = updated_input(&graph->outputs.items[form->outputs.own[i]]);
        write_number(writer, input < 0 ? input : form->inputs.canonical[input]);
    }
}

// Plain symbols come first, so that the order of a product's factors cannot decide their numbers.
static void define_input_symbols(struct writer *writer, const struct graph *graph,
                                 struct numbering inputs) {
    for (int i = 0; i < inputs.count; i++) {
        const struct node *node = graph->inputs.items[inputs.own[i]].node;
        for (int axis = 0; axis < node->rank; axis++)
            if (dim_as_symbol(node->shape[axis]) >= 0)
                define_dim(writer, node->shape[axis]);
    }
}

// Gives each node's position in `order`, counted from 1; an unused input has 0.
static const int *write_nodes(struct writer *writer, const struct graph *graph, node_list order) {
    int *positions = NEW(writer->context, int, graph->node_count);
    write_number(writer, order.count);
    for (int n = 0; n < order.count; n++) {
        const struct node *node = order.items[n];
        positions[node->id] = n + 1;
        write_number(writer, node->op);
        write_number(writer, node->operand_count);
        for (int i = 0; i < node->operand_count; i++)
            write_number(writer, positions[node->operands[i]->id]);
        for (int i = first_attribute(node); i < OP_MAX_ATTRIBUTES && node->attributes[i]; i++)
            write_attribute(writer, node->attributes[i]);
    }
    return positions;
}

static void write_requirements(struct writer *writer, const struct graph *graph) {
    int count = graph->requirements.count;
    int *numbers = NEW(writer->context, int, count + 1);
    for (int i = 0; i < count; i++)
        numbers[i] = define_dim(writer, graph->requirements.items[i]);
    qsort(numbers, (size_t)count, sizeof *numbers, compare_integers);
    write_number(writer, count);
    for (int i = 0; i < count; i++)
        write_number(writer, numbers[i]);
}

struct canonical_form canonical_form(struct context *context, const struct graph *graph) {
    struct canonical_form form = {.outputs = number_outputs(context, graph)};
    struct node **roots = NEW(context, struct node *, form.outputs.count);
    for (int i = 0; i < form.outputs.count; i++)
        roots[i] = graph->outputs.items[form.outputs.own[i]].node;
    node_list order = nodes_below(context, graph, roots, form.outputs.count);
    form.values = order;
    form.inputs = number_inputs(context, graph, order);

    struct writer writer = {context, .symbols = counter_create(context, graph->symbols.count)};
    define_input_symbols(&writer, graph, form.inputs);
    const int *positions = write_nodes(&writer, graph, order);
    write_ports(&writer, graph->inputs.items, form.inputs, positions);
    write_ports(&writer, graph->outputs.items, form.outputs, positions);
    write_updates(&writer, graph, &form);
    write_requirements(&writer, graph);
    append_bytes(context, &writer.body, writer.definitions.bytes, writer.definitions.length);
    form.symbols = counted(writer.symbols);
    form.bytes = (struct bytes){writer.body.bytes, writer.body.length};
    form.digest = digest_of(form.bytes);
    return form;
}
