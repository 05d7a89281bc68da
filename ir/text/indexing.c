// The primitives that gather and scatter pass over an index outside the table. The language does so
// only when asked to: by default it checks each index, and counts a negative one from the end.
#include "ir/text/machine.h"

struct value unchecked_option(struct context *context, enum op op) {
    return op == OP_GATHER ? value_integer(context, 0) : value_bool(true);
}

// Whether a scatter_set has tensors for its updates and for the index of each axis.
static bool is_spelled_out(const struct value *arguments) {
    struct value x = arguments[0], indices = arguments[1];
    if (x.kind != VALUE_TENSOR || indices.kind != VALUE_LIST || indices.count != x.node->rank)
        return false;
    for (int i = 0; i < indices.count; i++)
        if (indices.items[i].kind != VALUE_TENSOR)
            return false;
    return arguments[2].kind == VALUE_TENSOR;
}

// A rule or a gradient is handed indices that carry their checks already.
bool is_bare_indexing(const struct machine *machine, enum op op, const struct value *arguments) {
    struct value option = arguments[primitive_callee(op)->parameter_count - 1];
    if (op == OP_SCATTER_SET && !is_spelled_out(arguments))
        return false;
    bool is_default =
        op == OP_GATHER ? option.kind == VALUE_NONE : option.kind == VALUE_BOOL && !option.truth;
    if (is_default)
        return machine->in_rewrite && machine->calls == 0;
    return option.kind != VALUE_REAL &&
           value_equals(option, unchecked_option(machine->context, op));
}

struct value apply_indexing(struct machine *machine, enum op op, const struct value *arguments) {
    const char *name = formatted(machine->context, "_guarded_%s", op_table[op].name);
    return machine_apply(machine, stable_callee(machine->graph->library, name), arguments);
}
