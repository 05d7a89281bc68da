// The evaluator's errors, budget and checks of values.
#include "ir/text/machine.h"

#include "ir/build.h"
#include "ir/suggestion.h"
#include "ir/text/link.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_LIST_DEPTH = 2 * MAX_RANK
};

struct machine machine_for(struct graph *graph) {
    return (struct machine){.graph = graph,
                            .context = graph->context,
                            .library = graph->library,
                            .steps = TEXT_MAX_STEPS};
}

struct machine_work {
    struct machine *machine;
    void (*work)(struct machine *machine, void *data);
    void *data;
};

static void run_work(void *data) {
    const struct machine_work *call = data;
    call->work(call->machine, call->data);
}

PRINTF_LIKE(2, 3) static void extend_message(struct context *context, const char *format, ...) {
    size_t length = strlen(context->message);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context->message + length, sizeof context->message - length, format, arguments);
    va_end(arguments);
}

// Allocates nothing, as the error may be a lack of memory.
static void locate_error(const struct machine *machine) {
    struct context *context = machine->context;
    struct position outer = machine->outer, inner = machine->inner;
    if (!machine->set_places && outer.file) {
        char cause[sizeof context->message];
        memcpy(cause, context->message, sizeof cause);
        context->message[0] = '\0';
        extend_message(context, "%s:%d:%d: %s", outer.file, outer.line, outer.column, cause);
    }
    if (machine->builtin)
        extend_message(context, " (in %s)", machine->builtin->callee.name);
    if (machine->added)
        extend_message(context, " (in %s, at %s:%d:%d)", machine->added->callee.name, inner.file,
                       inner.line, inner.column);
}

bool machine_run(struct machine *machine, void (*work)(struct machine *machine, void *data),
                 void *data) {
    if (failed(machine->context))
        return false;
    if (guard_place(machine->context, run_work, &(struct machine_work){machine, work, data}))
        return true;
    locate_error(machine);
    return false;
}

void visit_position(struct machine *machine, struct position position) {
    if (machine->calls > 0) {
        if (!machine->builtin)
            machine->inner = position;
    } else if (machine->set_places) {
        machine->context->place = position_text(machine->context, position);
    } else {
        machine->outer = position;
    }
}

void machine_reject(struct machine *machine, const char *format, ...) {
    char cause[sizeof machine->context->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    abandon(machine->context, FAILURE_INVALID, "%s", cause);
}

void reject_value(struct machine *machine, const char *what, struct value value) {
    machine_reject(machine, "expected %s, but got %s%.200s", what,
                   value.kind == VALUE_TENSOR ? "a tensor " : "",
                   value_spelling(machine->context, machine->graph, value));
}

void reject_name(struct machine *machine, const struct scope *scope, const char *name) {
    struct suggestion near = {name};
    if (scope->named) {
        suggest_keys(&near, scope->named);
        suggest_keys(&near, &machine->graph->input_names);
        suggest_keys(&near, &machine->graph->symbol_names);
    }
    machine_reject(machine, "unknown name `%s`%s", name, suggestion_text(machine->context, &near));
}

void machine_check(struct machine *machine) {
    if (failed(machine->context))
        machine_reject(machine, "the first error stands");
}

void machine_spend(struct machine *machine, int64_t steps) {
    if (steps > machine->steps)
        abandon(machine->context, FAILURE_LIMIT,
                "evaluation is over its limit of %d steps, and %d more for each byte of a graph",
                TEXT_MAX_STEPS, TEXT_STEPS_PER_BYTE);
    machine->steps -= steps;
}

void machine_count_value(struct machine *machine) {
    if (machine->loops == 0 || machine->looped_values == MAX_NODES)
        return;
    machine->looped_values++;
    if (machine->steps < TEXT_MAX_STEPS)
        machine->steps += TEXT_STEPS_PER_BYTE;
}

struct node *as_tensor(struct machine *machine, struct value value) {
    if (value.kind != VALUE_TENSOR)
        reject_value(machine, "a tensor", value);
    return value.node;
}

const struct dim *as_dim(struct machine *machine, struct value value) {
    if (value.kind != VALUE_DIM)
        reject_value(machine, "an integer or dim", value);
    return value.dim;
}

int64_t as_integer(struct machine *machine, struct value value) {
    if (!value_is_integer(value))
        reject_value(machine, "a constant integer", value);
    return value.dim->constant;
}

int as_axis(struct machine *machine, struct value value, int64_t rank) {
    int64_t given = as_integer(machine, value);
    if (rank < 0 || rank > MAX_RANK || given < -rank || given >= rank)
        machine_reject(machine, "axis %lld is out of range for rank %lld", (long long)given,
                       (long long)rank);
    return (int)(given < 0 ? given + rank : given);
}

bool as_condition(struct machine *machine, struct value value) {
    if (value.kind == VALUE_TENSOR)
        reject_value(machine, "true or false at compile time (select() chooses between tensors)",
                     value);
    if (value.kind != VALUE_BOOL)
        reject_value(machine, "true or false", value);
    return value.truth;
}

enum dtype as_dtype(struct machine *machine, struct value value) {
    if (value.kind != VALUE_DTYPE)
        reject_value(machine, "a dtype such as f32", value);
    return value.dtype;
}

struct value as_list(struct machine *machine, struct value value) {
    if (value.kind != VALUE_LIST)
        reject_value(machine, "a list", value);
    machine_spend(machine, value.count);
    return value;
}

int as_shape(struct machine *machine, struct value value, const struct dim *shape[MAX_RANK]) {
    if (as_list(machine, value).count > MAX_RANK)
        abandon(machine->context, FAILURE_LIMIT, "rank %d is over the limit of %d", value.count,
                MAX_RANK);
    for (int i = 0; i < value.count; i++)
        shape[i] = as_dim(machine, value.items[i]);
    return value.count;
}

static bool holds_integer(enum dtype dtype, int64_t integer) {
    if (dtype_is(dtype, FAMILY_FLOAT))
        return true;
    union scalar kept = scalar_cast(DTYPE_S64, dtype, (union scalar){.integer = integer});
    return kept.integer == integer && (integer >= 0 || dtype_is(dtype, FAMILY_SIGNED));
}

static struct node *scalar_operand(struct machine *machine, struct value value, enum dtype dtype) {
    struct graph *graph = machine->graph;
    if (value.kind == VALUE_BOOL)
        return build_integer(graph, dtype, value.truth);
    if (value.kind == VALUE_DIM && !dim_is_constant(value.dim))
        return build_cast(graph, build_dim(graph, value.dim), dtype);
    if (value.kind == VALUE_DIM && holds_integer(dtype, value.dim->constant))
        return build_integer(graph, dtype, value.dim->constant);
    if (value.kind == VALUE_REAL) {
        bool whole = fabs(value.real) < 0x1p63 && value.real == trunc(value.real);
        if (dtype_is(dtype, FAMILY_FLOAT) || (whole && holds_integer(dtype, (int64_t)value.real)))
            return build_real(graph, dtype, value.real);
    } else if (value.kind != VALUE_DIM) {
        reject_value(machine, "a tensor or a number", value);
    }
    machine_reject(machine, "%s is not a value of %s",
                   value_spelling(machine->context, graph, value), dtype_table[dtype].name);
}

struct node *as_operand(struct machine *machine, struct value value, enum dtype dtype) {
    if (value.kind == VALUE_TENSOR)
        return value.node;
    struct node *scalar = scalar_operand(machine, value, dtype);
    machine_check(machine);
    return scalar;
}

struct node *as_lone_operand(struct machine *machine, struct value value) {
    enum dtype dtype = value.kind == VALUE_BOOL  ? DTYPE_BOOL
                       : value.kind == VALUE_DIM ? DTYPE_S64
                                                 : DTYPE_F32;
    return as_operand(machine, value, dtype);
}

struct value *new_items(struct machine *machine, int64_t count) {
    machine_spend(machine, count > INT32_MAX ? INT64_MAX : count);
    return NEW(machine->context, struct value, count);
}

// Lists share their items, so one could be far larger than the work that made it. Paying for all of
// it here makes it safe to walk anywhere.
static void weigh(struct machine *machine, struct value list, int depth) {
    if (depth > MAX_LIST_DEPTH)
        abandon(machine->context, FAILURE_LIMIT, "lists are nested deeper than the limit of %d",
                MAX_LIST_DEPTH);
    machine_spend(machine, list.count);
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].kind == VALUE_LIST)
            weigh(machine, list.items[i], depth + 1);
        else if (list.items[i].kind == VALUE_TEXT)
            machine_spend(machine, (int64_t)strlen(list.items[i].text));
    }
}

struct value make_list(struct machine *machine, const struct value *items, int count) {
    weigh(machine, value_list(items, count), 1);
    return value_list(items, count);
}
