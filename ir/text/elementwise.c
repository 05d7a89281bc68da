// Elementwise primitives, on tensors, on numbers, and on a mix of both.
#include "ir/build.h"
#include "ir/text/machine.h"

#include <math.h>
#include <string.h>

static int count_kind(const struct value *values, int count, enum value_kind kind) {
    int found = 0;
    for (int i = 0; i < count; i++)
        found += values[i].kind == kind;
    return found;
}

static bool is_numeric(struct value value) {
    return value.kind == VALUE_TENSOR || value.kind == VALUE_BOOL || value.kind == VALUE_DIM ||
           value.kind == VALUE_REAL;
}

// The type that numbers among the operands take.
static enum dtype common_dtype(enum op op, const struct value *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i].kind == VALUE_TENSOR)
            return values[i].node->dtype;
    if (count_kind(values, count, VALUE_BOOL) == count)
        return DTYPE_BOOL;
    bool real = count_kind(values, count, VALUE_REAL) > 0 || op == OP_DIV ||
                op_table[op].accepts == FAMILY_FLOAT;
    return real ? DTYPE_F32 : DTYPE_S64;
}

static struct value on_tensors(struct machine *machine, enum op op, const struct value *arguments) {
    int count = op_table[op].operand_count, first = op == OP_SELECT;
    enum dtype dtype = common_dtype(op, arguments + first, count - first);
    struct node *operands[OP_MAX_ELEMENTWISE_OPERANDS];
    for (int i = 0; i < count; i++) {
        operands[i] = as_operand(machine, arguments[i], i < first ? DTYPE_BOOL : dtype);
        if (i >= first && operands[i]->dtype != dtype)
            machine_reject(
                machine, "%s: the operands are %s and %s; expected one dtype, so cast one",
                op_table[op].name, dtype_table[dtype].name, dtype_table[operands[i]->dtype].name);
    }
    return value_tensor(build_elementwise(machine->graph, op, operands, count));
}

static struct value join_lists(struct machine *machine, struct value a, struct value b) {
    struct value *items = new_items(machine, (int64_t)a.count + b.count);
    for (int i = 0; i < a.count + b.count; i++)
        items[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    return make_list(machine, items, a.count + b.count);
}

static struct value repeat_list(struct machine *machine, struct value list, int64_t times) {
    int64_t count = times <= 0 ? 0 : list.count * (times > INT32_MAX ? INT32_MAX : times);
    struct value *items = new_items(machine, count);
    for (int64_t i = 0; i < count; i++)
        items[i] = list.items[i % list.count];
    return make_list(machine, items, (int)count);
}

// An op with an operand that is no number.
static struct value on_others(struct machine *machine, enum op op, const struct value *arguments) {
    if (op == OP_EQ || op == OP_NE) {
        machine_spend(machine, arguments[0].count);
        return value_bool(value_equals(arguments[0], arguments[1]) == (op == OP_EQ));
    }
    if (op == OP_ADD && count_kind(arguments, 2, VALUE_LIST) == 2)
        return join_lists(machine, arguments[0], arguments[1]);
    if (op == OP_ADD && count_kind(arguments, 2, VALUE_TEXT) == 2) {
        machine_spend(machine, (int64_t)(strlen(arguments[0].text) + strlen(arguments[1].text)));
        return value_text(
            formatted(machine->context, "%s%s", arguments[0].text, arguments[1].text));
    }
    if (op == OP_MUL && arguments[0].kind == VALUE_LIST)
        return repeat_list(machine, arguments[0], as_integer(machine, arguments[1]));
    int odd = 0;
    while (is_numeric(arguments[odd]))
        odd++;
    reject_value(machine,
                 formatted(machine->context, "a tensor or a number for %s", op_table[op].name),
                 arguments[odd]);
}

static const struct dim *dim_power(struct context *context, const struct dim *base, int64_t power) {
    const struct dim *result = dim_constant(context, 1);
    for (int64_t i = 0; i < power; i++)
        result = dim_mul(context, result, base);
    return result;
}

// A rule may count on what the graph requires. A definition's meaning must not depend on that.
static bool is_at_most(const struct machine *machine, const struct dim *a, const struct dim *b) {
    return machine->usage ? graph_proves_at_most(machine->graph, a, b)
                          : dim_is_at_most(machine->context, a, b);
}

static bool is_below(const struct machine *machine, const struct dim *a, const struct dim *b) {
    if (dim_is_constant(a) && dim_is_constant(b))
        return a->constant < b->constant;
    return is_at_most(machine, dim_offset(machine->context, a, 1), b);
}

// Gives `none` where only a binding can tell.
static struct value compare_dims(struct machine *machine, enum op op, const struct dim *a,
                                 const struct dim *b) {
    bool ordering = op == OP_LT || op == OP_LE;
    bool holds = op == OP_LT   ? is_below(machine, a, b)
                 : op == OP_LE ? is_at_most(machine, a, b)
                               : a == b || (machine->usage && is_at_most(machine, a, b) &&
                                            is_at_most(machine, b, a));
    if (!holds && compares_bound_dims(machine)) {
        bool fails = op == OP_LT
                         ? is_at_most(machine, b, a)
                         : is_below(machine, b, a) || (!ordering && is_below(machine, a, b));
        if (!fails)
            return (struct value){0};
    }
    return value_bool(holds != (op == OP_NE));
}

// Gives `none` where the result is no dim or bool.
static struct value on_dims(struct machine *machine, enum op op, const struct dim *a,
                            const struct dim *b) {
    struct context *context = machine->context;
    switch (op) {
    case OP_NEG:
        return value_dim(dim_scale(context, a, -1));
    case OP_ABS:
        return value_dim(dim_max(context, a, dim_scale(context, a, -1)));
    case OP_FLOOR:
    case OP_ROUND:
        return value_dim(a);
    case OP_ADD:
        return value_dim(dim_add(context, a, b));
    case OP_SUB:
        return value_dim(dim_sub(context, a, b));
    case OP_MUL:
        return value_dim(dim_mul(context, a, b));
    case OP_MIN:
        return value_dim(dim_min(context, a, b));
    case OP_MAX:
        return value_dim(dim_max(context, a, b));
    case OP_POW:
        if (dim_is_constant(b) && b->constant >= 0 && b->constant < 63)
            return value_dim(dim_power(context, a, b->constant));
        return (struct value){0};
    default:
        return op_has(op, TRAIT_PREDICATE) ? compare_dims(machine, op, a, b) : (struct value){0};
    }
}

// Gives `none` where an operand is symbolic, or the op is not defined for them.
static struct value on_numbers(struct context *context, enum op op, const struct value *arguments) {
    int count = op_table[op].operand_count;
    bool logic = !(op_table[op].accepts & FAMILY_FLOAT);
    enum dtype dtype = logic ? common_dtype(op, arguments, count) : DTYPE_F64;
    if (op == OP_PHILOX || !dtype_is(dtype, op_table[op].accepts))
        return (struct value){0};
    union scalar scalars[OP_MAX_ELEMENTWISE_OPERANDS];
    for (int i = 0; i < count; i++) {
        if (!value_as_real(arguments[i], &scalars[i].real))
            return (struct value){0};
        if (logic)
            scalars[i].integer =
                arguments[i].kind == VALUE_BOOL ? arguments[i].truth : arguments[i].dim->constant;
    }
    return value_scalar(context, op_result(op, dtype), scalar_apply(op, dtype, scalars));
}

struct value apply_elementwise(struct machine *machine, enum op op, const struct value *arguments) {
    int count = op_table[op].operand_count;
    for (int i = 0; i < count; i++)
        if (!is_numeric(arguments[i]))
            return on_others(machine, op, arguments);
    if (count_kind(arguments, count, VALUE_TENSOR) > 0)
        return on_tensors(machine, op, arguments);
    if (op == OP_SELECT)
        return arguments[as_condition(machine, arguments[0]) ? 1 : 2];
    struct value result = {0};
    if (count_kind(arguments, count, VALUE_DIM) == count)
        result = on_dims(machine, op, arguments[0].dim, arguments[count - 1].dim);
    if (result.kind == VALUE_NONE)
        result = on_numbers(machine->context, op, arguments);
    return result.kind == VALUE_NONE ? on_tensors(machine, op, arguments) : result;
}

struct value apply_floor_division(struct machine *machine, const struct value *arguments) {
    if (count_kind(arguments, 2, VALUE_DIM) == 2) {
        if (dim_equals(arguments[1].dim, 0))
            machine_reject(machine, "division by zero");
        return value_dim(dim_floor_div(machine->context, arguments[0].dim, arguments[1].dim));
    }
    struct value quotient = apply_elementwise(machine, OP_DIV, arguments);
    machine_check(machine);
    if (quotient.kind == VALUE_TENSOR && !dtype_is(quotient.node->dtype, FAMILY_FLOAT))
        return quotient;
    return machine_apply(machine, stable_callee(machine->graph->library, "floor_divide"),
                         arguments);
}
