// How the language calls each primitive, and reads the arguments back from a node.
#include "ir/build.h"
#include "ir/text/machine.h"

#include <pthread.h>

enum {
    MOST_PARAMETERS = 3 + OP_MAX_ATTRIBUTES
};

// A primitive takes its operands and then its attributes, but for what this table says.
static const struct calling {
    const char *operands[3];
    int list;           // which of those is a list of tensors, counted from 1
    bool leading;       // the first attribute comes before the operands
    const char *option; // a last parameter that is no attribute: see indexing.c
} callings[OP_COUNT] = {
    [OP_CONCAT] = {{"parts"}, .list = 1},
    [OP_BESIDE] = {{"x", "other"}},
    [OP_GATHER] = {{"table", "indices"}, .list = 2, .option = "fill"},
    [OP_SCATTER_ADD] = {{"updates", "indices"}, .list = 2, .option = "drop"},
    [OP_SCATTER_SET] = {{"x", "indices", "updates"}, .list = 2, .option = "drop"},
    [OP_SELECT] = {{"condition", "a", "b"}},
    [OP_PHILOX] = {{"seed", "offset", "index"}},
    [OP_REDUCE] = {{"x"}, .leading = true},
    [OP_CONTRACT] = {{"a", "b"}, .leading = true},
    [OP_GROUPED_CONTRACT] = {{"a", "b", "offsets"}},
    [OP_SCAN] = {{"terms"}, .list = 1, .leading = true},
    [OP_RANKING] = {{"x"}, .leading = true},
};

static const struct expression default_none = {.kind = EXPRESSION_NONE};
static const struct expression default_zero = {.kind = EXPRESSION_INTEGER};
static const struct expression default_one = {.kind = EXPRESSION_INTEGER, .integer = 1};
static const struct expression default_false = {.kind = EXPRESSION_BOOL};
static const struct expression default_warn = {.kind = EXPRESSION_TEXT, .name = "warn"};

// The default of each primitive's last parameter.
static const struct expression *const last_defaults[OP_COUNT] = {
    [OP_BROADCAST] = &default_none,    [OP_SLICE] = &default_one,
    [OP_REPEAT] = &default_none,       [OP_GATHER] = &default_none,
    [OP_SCATTER_ADD] = &default_false, [OP_SCATTER_SET] = &default_false,
    [OP_WINDOW] = &default_zero,       [OP_BESIDE] = &default_warn,
};

static struct callee callees[OP_COUNT];
static struct parameter parameters[OP_COUNT][MOST_PARAMETERS];
static pthread_once_t callees_once = PTHREAD_ONCE_INIT;

static const char *operand_name(enum op op, int operand) {
    static const char *const several[] = {"a", "b", "c"};
    if (callings[op].operands[0])
        return callings[op].operands[operand];
    int count = op_table[op].operand_count;
    return operand >= count ? NULL : count == 1 ? "x" : several[operand];
}

static void describe_primitive(enum op op) {
    const struct op_info *info = &op_table[op];
    struct parameter *list = parameters[op];
    int count = 0, attribute = 0;
    if (callings[op].leading)
        list[count++] = (struct parameter){info->attribute_names[attribute++], PARAMETER_ATTRIBUTE};
    for (int i = 0; i < 3 && operand_name(op, i); i++)
        list[count++] = (struct parameter){operand_name(op, i), PARAMETER_TENSOR};
    if (callings[op].list)
        list[callings[op].leading + callings[op].list - 1].kind = PARAMETER_TENSORS;
    for (; info->attribute_kinds[attribute]; attribute++)
        list[count++] =
            (struct parameter){info->attribute_names[attribute], PARAMETER_ATTRIBUTE, attribute};
    if (callings[op].option)
        list[count++] = (struct parameter){callings[op].option, PARAMETER_ATTRIBUTE, attribute};
    list[count - 1].fallback = last_defaults[op];
    callees[op] = (struct callee){CALLEE_PRIMITIVE, info->name, list, count, .op = op};
}

static void describe_primitives(void) {
    for (int op = 0; op < OP_COUNT; op++)
        describe_primitive((enum op)op);
}

const struct callee *primitive_callee(enum op op) {
    pthread_once(&callees_once, describe_primitives);
    return &callees[op];
}

// NULL for what no attribute can hold, which graph_node() then describes.
static const struct attribute *attribute_of(struct machine *machine, struct value value) {
    struct context *context = machine->context;
    if (value.kind == VALUE_DIM)
        return attribute_dim(context, value.dim);
    if (value.kind == VALUE_DTYPE)
        return attribute_dtype(context, value.dtype);
    if (value.kind == VALUE_TEXT)
        return attribute_text(context, value.text);
    if (value.kind != VALUE_LIST)
        return NULL;
    const struct dim *dims[MAX_RANK];
    int count = as_shape(machine, value, dims);
    return attribute_dims(context, dims, count);
}

static struct value value_of_attribute(struct context *context, const struct attribute *attribute) {
    if (attribute->kind == ATTRIBUTE_DIM)
        return value_dim(attribute->dim);
    if (attribute->kind == ATTRIBUTE_DTYPE)
        return value_dtype(attribute->dtype);
    if (attribute->kind == ATTRIBUTE_TEXT)
        return value_text(attribute->text);
    struct value *items = NEW(context, struct value, attribute->count);
    for (size_t i = 0; i < attribute->count; i++)
        items[i] = value_dim(attribute->items[i]->dim);
    return value_list(items, (int)attribute->count);
}

const struct value *primitive_arguments(struct context *context, const struct node *node) {
    const struct callee *callee = primitive_callee(node->op);
    struct value *arguments = NEW(context, struct value, callee->parameter_count);
    int operand = 0, listed = node->operand_count;
    for (int i = 0; i < callee->parameter_count; i++)
        listed -= callee->parameters[i].kind == PARAMETER_TENSOR;
    for (int i = 0; i < callee->parameter_count; i++) {
        const struct parameter *parameter = &callee->parameters[i];
        if (parameter->kind == PARAMETER_TENSOR)
            arguments[i] = value_tensor(node->operands[operand++]);
        else if (parameter->kind == PARAMETER_TENSORS)
            arguments[i] = value_tensors(context, node->operands + operand, listed);
        else if (callings[node->op].option && i == callee->parameter_count - 1)
            arguments[i] = unchecked_option(context, node->op);
        else if (node->op == OP_CONSTANT && parameter->attribute == 2)
            arguments[i] = constant_data(context, node);
        else
            arguments[i] = value_of_attribute(context, node->attributes[parameter->attribute]);
        operand += parameter->kind == PARAMETER_TENSORS ? listed : 0;
    }
    return arguments;
}

// A primitive's call on its way to graph_node().
struct draft {
    node_list operands;
    const struct attribute *attributes[OP_MAX_ATTRIBUTES];
};

static struct draft draft_of(struct machine *machine, enum op op, const struct value *arguments) {
    const struct callee *callee = primitive_callee(op);
    struct draft draft = {0};
    for (int i = 0; i < callee->parameter_count - (callings[op].option != NULL); i++) {
        const struct parameter *parameter = &callee->parameters[i];
        if (parameter->kind == PARAMETER_ATTRIBUTE) {
            draft.attributes[parameter->attribute] = attribute_of(machine, arguments[i]);
            continue;
        }
        struct value list = parameter->kind == PARAMETER_TENSORS ? as_list(machine, arguments[i])
                                                                 : value_list(&arguments[i], 1);
        for (int j = 0; j < list.count; j++)
            PUSH(machine->context, draft.operands, as_lone_operand(machine, list.items[j]));
    }
    return draft;
}

// Works out an extent given as -1.
static const struct attribute *deduced_shape(struct machine *machine, const struct node *x,
                                             struct value extents) {
    struct context *context = machine->context;
    const struct dim *shape[MAX_RANK];
    int rank = as_shape(machine, extents, shape);
    for (int i = 0; i < rank; i++) {
        if (!dim_equals(shape[i], -1))
            continue;
        shape[i] = dim_constant(context, 1);
        const struct dim *rest = dim_product(context, shape, rank);
        if (dim_is_constant(rest) && rest->constant <= 0)
            reject_value(machine, "at most one -1 in a shape, and no 0 beside it", extents);
        const struct dim *all = node_elements(context, x),
                         *exact = dim_exact_div(context, all, rest);
        shape[i] = exact ? exact : dim_floor_div(context, all, rest);
    }
    return attribute_dims(context, shape, rank);
}

static const struct attribute *trailing_axes(struct machine *machine, const struct node *x,
                                             struct value shape) {
    if (as_list(machine, shape).count < x->rank)
        machine_reject(machine, "broadcast: %s does not fit %s",
                       type_text(machine->context, machine->graph, x),
                       value_spelling(machine->context, machine->graph, shape));
    int axes[MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        axes[i] = shape.count - x->rank + i;
    return attribute_integers(machine->context, axes, x->rank);
}

static const struct dim *repeated_size(struct machine *machine, const struct node *x,
                                       const struct value *arguments) {
    return dim_mul(machine->context, x->shape[as_axis(machine, arguments[1], x->rank)],
                   as_dim(machine, arguments[2]));
}

// Fills in what the language lets a call leave unsaid.
static void complete(struct machine *machine, enum op op, const struct value *arguments,
                     struct draft *draft) {
    struct graph *graph = machine->graph;
    struct node **operands = draft->operands.items;
    if (!operands)
        return;
    if (op == OP_REDUCE || op == OP_SCATTER_ADD)
        operands[0] = build_cast(graph, operands[0], dtype_table[operands[0]->dtype].accumulator);
    machine_check(machine);
    if (op == OP_RESHAPE)
        draft->attributes[0] = deduced_shape(machine, operands[0], arguments[1]);
    else if (op == OP_BROADCAST && arguments[2].kind == VALUE_NONE)
        draft->attributes[1] = trailing_axes(machine, operands[0], arguments[1]);
    else if (op == OP_REPEAT && arguments[3].kind == VALUE_NONE)
        draft->attributes[2] =
            attribute_dim(machine->context, repeated_size(machine, operands[0], arguments));
    else if (op == OP_GATHER || op == OP_SCATTER_SET)
        broadcast_together(graph, op, operands + 1, draft->operands.count - 1);
    else if (op == OP_SCATTER_ADD)
        broadcast_together(graph, op, operands, draft->operands.count);
    machine_check(machine);
}

static bool changes_nothing(const struct node *node) {
    if (node->operand_count != 1 || node->dtype != node->operands[0]->dtype ||
        !same_shape(node, node->operands[0]))
        return false;
    if (node_class(node) == CLASS_LINE || node->op == OP_WINDOW)
        return false;
    if (node->op == OP_PERMUTE) {
        for (int i = 0; i < node->rank; i++)
            if (node_axis(node, 0, i) != i)
                return false;
        return true;
    }
    if (node->op == OP_SLICE)
        return dim_equals(node_dim(node, 1), 0) && node_integer(node, 3) == 1;
    if (node->op == OP_REPEAT)
        return dim_equals(node_dim(node, 1), 1);
    return node->op != OP_SCATTER_ADD && node->op != OP_GATHER && node->op != OP_CHECK_INDEX &&
           node->op != OP_BARRIER;
}

static struct node *cast_number(struct machine *machine, struct value number, enum dtype dtype) {
    if (number.kind == VALUE_REAL)
        return build_real(machine->graph, dtype, number.real);
    if (value_is_integer(number))
        return build_integer(machine->graph, dtype, number.dim->constant);
    return as_operand(machine, number, dtype);
}

struct value apply_primitive(struct machine *machine, enum op op, const struct value *arguments) {
    bool verbatim = machine->verbatim && machine->calls == 0;
    if (op == OP_CONSTANT)
        return value_tensor(make_constant(machine, arguments));
    if (op == OP_CAST && arguments[0].kind != VALUE_TENSOR)
        return value_tensor(cast_number(machine, arguments[0], as_dtype(machine, arguments[1])));
    if (op == OP_DIM && !verbatim)
        return value_tensor(build_dim(machine->graph, as_dim(machine, arguments[0])));
    if (op_is_arithmetic(op))
        return apply_elementwise(machine, op, arguments);
    if (callings[op].option && !is_bare_indexing(machine, op, arguments))
        return apply_indexing(machine, op, arguments);

    struct draft draft = draft_of(machine, op, arguments);
    complete(machine, op, arguments, &draft);
    struct node *node = graph_node(machine->graph, op, draft.operands.items, draft.operands.count,
                                   draft.attributes);
    return value_tensor(node && !verbatim && changes_nothing(node) ? node->operands[0] : node);
}
