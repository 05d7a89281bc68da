// Compile-time functions of tensors, types and numbers.
#include "ir/build.h"
#include "ir/decisions.h"
#include "ir/text/functions.h"
#include "ir/text/link.h"

#include <math.h>

static struct value get_shape(struct machine *machine, argument_list arguments) {
    const struct node *x = as_tensor(machine, arguments[0]);
    return value_dims(machine->context, x->shape, x->rank);
}

static struct value get_rank(struct machine *machine, argument_list arguments) {
    return integer(machine, as_tensor(machine, arguments[0])->rank);
}

static struct value get_elements(struct machine *machine, argument_list arguments) {
    return value_dim(node_elements(machine->context, as_tensor(machine, arguments[0])));
}

static enum dtype dtype_of(struct machine *machine, struct value value) {
    if (value.kind != VALUE_TENSOR && value.kind != VALUE_DTYPE)
        reject_value(machine, "a tensor or a dtype", value);
    return value.kind == VALUE_TENSOR ? value.node->dtype : value.dtype;
}

static struct value get_dtype(struct machine *machine, argument_list arguments) {
    return value_dtype(dtype_of(machine, arguments[0]));
}

static struct value is_float(struct machine *machine, argument_list arguments) {
    return value_bool(dtype_is(dtype_of(machine, arguments[0]), FAMILY_FLOAT));
}

static struct value is_integer(struct machine *machine, argument_list arguments) {
    return value_bool(dtype_is(dtype_of(machine, arguments[0]), FAMILY_INTEGER));
}

static struct value is_signed(struct machine *machine, argument_list arguments) {
    return value_bool(dtype_is(dtype_of(machine, arguments[0]), FAMILY_SIGNED));
}

static struct value get_bits(struct machine *machine, argument_list arguments) {
    return integer(machine, dtype_table[dtype_of(machine, arguments[0])].bits);
}

static struct value get_precision(struct machine *machine, argument_list arguments) {
    return integer(machine, dtype_table[dtype_of(machine, arguments[0])].precision);
}

static struct value get_accumulator(struct machine *machine, argument_list arguments) {
    return value_dtype(dtype_table[dtype_of(machine, arguments[0])].accumulator);
}

static struct value is_tensor(struct machine *machine, argument_list arguments) {
    (void)machine;
    return value_bool(arguments[0].kind == VALUE_TENSOR);
}

static struct value is_list(struct machine *machine, argument_list arguments) {
    (void)machine;
    return value_bool(arguments[0].kind == VALUE_LIST);
}

static struct value is_static(struct machine *machine, argument_list arguments) {
    struct value list =
        arguments[0].kind == VALUE_LIST ? as_list(machine, arguments[0]) : value_list(arguments, 1);
    for (int i = 0; i < list.count; i++)
        if (!value_is_integer(list.items[i]))
            return value_bool(false);
    return value_bool(true);
}

static struct value is_same(struct machine *machine, argument_list arguments) {
    machine_spend(machine, arguments[0].count);
    return value_bool(value_equals(arguments[0], arguments[1]));
}

static struct value get_scalar(struct machine *machine, argument_list arguments) {
    double real;
    if (arguments[0].kind == VALUE_TENSOR)
        return splat_value(machine->context, arguments[0].node);
    return value_as_real(arguments[0], &real) ? arguments[0] : (struct value){0};
}

static struct value is_uniform(struct machine *machine, argument_list arguments) {
    return value_bool(splat_source(as_tensor(machine, arguments[0])) != NULL);
}

static struct value get_op(struct machine *machine, argument_list arguments) {
    const struct node *x = as_tensor(machine, arguments[0]);
    return value_text(
        callee_title(machine->context, machine->library, node_callee(machine->graph, x)));
}

static struct value get_operands(struct machine *machine, argument_list arguments) {
    const struct node *x = as_tensor(machine, arguments[0]);
    machine_spend(machine, x->operand_count);
    return value_tensors(machine->context, x->operands, x->operand_count);
}

static struct value with_operands(struct machine *machine, argument_list arguments) {
    const struct node *x = as_tensor(machine, arguments[0]);
    struct value list = arguments[1];
    struct node **operands = NEW(machine->context, struct node *, x->operand_count);
    bool fits = list.kind == VALUE_LIST && list.count == x->operand_count;
    for (int i = 0; fits && i < list.count; i++) {
        operands[i] = as_tensor(machine, list.items[i]);
        fits =
            operands[i]->dtype == x->operands[i]->dtype && same_shape(operands[i], x->operands[i]);
    }
    if (!fits)
        reject_value(machine, "a list of tensors with the types of the operands", list);
    machine_spend(machine, x->operand_count);
    return value_tensor(graph_rebuild(machine->graph, x, operands));
}

static struct value get_attribute(struct machine *machine, argument_list arguments) {
    const struct node *x = as_tensor(machine, arguments[0]);
    const struct callee *callee = node_callee(machine->graph, x);
    int parameter =
        arguments[1].kind == VALUE_TEXT ? parameter_for(callee, arguments[1].text, 0) : -1;
    if (parameter < 0)
        reject_value(machine,
                     formatted(machine->context, "the name of a parameter of %s",
                               signature_text(machine->context, callee)),
                     arguments[1]);
    struct value value = node_arguments(machine->context, x)[parameter];
    machine_spend(machine,
                  x->op == OP_CONSTANT ? (int64_t)x->attributes[2]->count : x->operand_count);
    return value;
}

static const struct usage *usage_of(struct machine *machine) {
    if (!machine->usage)
        machine_reject(machine, "only a rule can ask about the uses of a value");
    return machine->usage;
}

static struct value get_uses(struct machine *machine, argument_list arguments) {
    const struct usage *usage = usage_of(machine);
    return integer(machine, usage->count(usage, as_tensor(machine, arguments[0])));
}

static const struct usage *users_known(struct machine *machine, const char *function) {
    const struct usage *usage = usage_of(machine);
    if (!usage->users)
        machine_reject(machine, "%s() must be called by the rule itself, and not by a definition",
                       function);
    return usage;
}

static struct value get_users(struct machine *machine, argument_list arguments) {
    const struct usage *usage = users_known(machine, "users");
    node_list users = usage->users(usage, as_tensor(machine, arguments[0]));
    machine_spend(machine, users.count);
    return value_tensors(machine->context, users.items, users.count);
}

static node_list users_in(const void *usage, const struct node *node) {
    return ((const struct usage *)usage)->users(usage, node);
}

static struct value get_feeds_decision(struct machine *machine, argument_list arguments) {
    return value_bool(feeds_decision(machine->context, as_tensor(machine, arguments[0]), users_in,
                                     users_known(machine, "feeds_decision")));
}

static struct value get_operand_gradients(struct machine *machine, argument_list arguments) {
    struct node *y = as_tensor(machine, arguments[0]), *dy = as_tensor(machine, arguments[1]);
    if (dy->dtype != y->dtype || !same_shape(dy, y))
        reject_value(machine, "a gradient of the type of `y`", arguments[1]);
    if (machine->in_rewrite)
        machine_reject(machine, "a rule or a gradient may not call `operand_gradients`");
    const struct gradient *gradient = gradient_find(machine->graph, y);
    if (!gradient)
        reject_value(machine, "the result of an op that has a `grad`", arguments[0]);
    struct node **shares = NEW(machine->context, struct node *, y->operand_count);
    const struct differentiator *differentiator = machine->graph->library->differentiator;
    if (!differentiator || !differentiator->shares_after_rules(machine->graph, y, dy, shares))
        gradient_apply(machine->graph, gradient, y, dy, shares);
    machine_check(machine);
    for (int i = 0; i < y->operand_count; i++)
        shares[i] = shares[i] ? build_cast(machine->graph, shares[i], y->operands[i]->dtype)
                              : build_full_like(machine->graph, y->operands[i], 0);
    return value_tensors(machine->context, shares, y->operand_count);
}

static struct value to_integer(struct machine *machine, argument_list arguments) {
    double real;
    if (arguments[0].kind == VALUE_DIM)
        return arguments[0];
    if (!value_as_real(arguments[0], &real) || !(fabs(real) < 0x1p63))
        reject_value(machine, "a number that an integer can hold", arguments[0]);
    return integer(machine, (int64_t)real);
}

static struct node *as_float_tensor(struct machine *machine, struct value value) {
    if (value.kind != VALUE_TENSOR || !dtype_is(value.node->dtype, FAMILY_FLOAT))
        reject_value(machine, "a tensor of floats, since only those have gradients", value);
    return value.node;
}

static struct value get_gradients(struct machine *machine, argument_list arguments) {
    struct context *context = machine->context;
    const struct library *library = machine->graph->library;
    struct node *loss = as_float_tensor(machine, arguments[0]);
    if (!dim_equals(node_elements(context, loss), 1))
        reject_value(machine, "a loss of one element, such as a sum or a mean", arguments[0]);
    if (!library || !library->differentiator || machine->in_rewrite)
        machine_reject(machine, "a rule or a `grad` cannot call gradients()");
    bool is_one = arguments[1].kind != VALUE_LIST;
    struct value listed = is_one ? value_list(&arguments[1], 1) : arguments[1];
    node_list values = {0};
    for (int i = 0; i < listed.count; i++)
        PUSH(context, values, as_float_tensor(machine, listed.items[i]));
    struct node **gradients = NEW(context, struct node *, values.count);
    machine_spend(machine, machine->graph->node_count);
    machine->differentiations++;
    if (machine->builtin)
        library->differentiator->gradients(machine->graph, loss, values, gradients);
    else
        library->differentiator->gradients_after_rules(machine->graph, loss, values, gradients);
    machine_check(machine);
    return is_one ? value_tensor(gradients[0]) : value_tensors(context, gradients, values.count);
}

const struct callee tensor_functions[] = {
    FUNCTION("//", apply_floor_division, {"a"}, {"b"}),
    FUNCTION("shape", get_shape, {"x"}),
    FUNCTION("rank", get_rank, {"x"}),
    FUNCTION("dtype", get_dtype, {"x"}),
    FUNCTION("elements", get_elements, {"x"}),
    FUNCTION("is_float", is_float, {"x"}),
    FUNCTION("is_integer", is_integer, {"x"}),
    FUNCTION("is_signed", is_signed, {"x"}),
    FUNCTION("bits", get_bits, {"x"}),
    FUNCTION("precision", get_precision, {"x"}),
    FUNCTION("accumulator", get_accumulator, {"x"}),
    FUNCTION("is_tensor", is_tensor, {"value"}),
    FUNCTION("is_list", is_list, {"value"}),
    FUNCTION("is_static", is_static, {"value"}),
    FUNCTION("same", is_same, {"a"}, {"b"}),
    FUNCTION("integer", to_integer, {"number"}),
    FUNCTION("scalar", get_scalar, {"x"}),
    FUNCTION("is_uniform", is_uniform, {"x"}),
    FUNCTION("op", get_op, {"x"}),
    FUNCTION("operands", get_operands, {"x"}),
    FUNCTION("with_operands", with_operands, {"x"}, {"operands"}),
    FUNCTION("operand_gradients", get_operand_gradients, {"y"}, {"dy"}),
    FUNCTION("attribute", get_attribute, {"x"}, {"name"}),
    FUNCTION("uses", get_uses, {"x"}),
    FUNCTION("users", get_users, {"x"}),
    FUNCTION("feeds_decision", get_feeds_decision, {"x"}),
    FUNCTION("gradients", get_gradients, {"loss"}, {"values"}),
    {0},
};
