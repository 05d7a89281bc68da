// The primitives gather and scatter_add pass over an index outside the table. The language does so
// only when asked to: by default it checks each index, and counts a negative one from the end.
#include "ir/text/machine.h"

struct value unchecked_option(struct context *context, enum op op) {
    return op == OP_GATHER ? value_integer(context, 0) : value_bool(true);
}

// A rule or a gradient is handed indices that carry their checks already.
bool is_bare_indexing(const struct machine *machine, enum op op, const struct value *arguments) {
    struct value option = arguments[primitive_callee(op)->parameter_count - 1];
    bool is_default =
        op == OP_GATHER ? option.kind == VALUE_NONE : option.kind == VALUE_BOOL && !option.truth;
    if (is_default)
        return machine->in_rewrite && machine->calls == 0;
    return option.kind != VALUE_REAL &&
           value_equals(option, unchecked_option(machine->context, op));
}

struct value apply_indexing(struct machine *machine, enum op op, const struct value *arguments) {
    const char *name = op == OP_GATHER ? "_guarded_gather" : "_guarded_scatter_add";
    return machine_apply(machine, stable_callee(machine->graph->library, name), arguments);
}
