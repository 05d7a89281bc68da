// Compile-time functions of lists, shapes and axes.
#include "ir/einsum.h"
#include "ir/text/functions.h"

#include <stdlib.h>
#include <string.h>

// ---- Lists --------------------------------------------------------------------------------------

static int length_of(struct machine *machine, struct value value) {
    if (value.kind == VALUE_TENSOR)
        reject_value(machine, "a list (slice() and take() index a tensor)", value);
    if (value.kind != VALUE_TEXT)
        return value.kind == VALUE_LIST ? value.count : as_list(machine, value).count;
    size_t length = strlen(value.text);
    machine_spend(machine, length > INT32_MAX ? INT64_MAX : (int64_t)length);
    return (int)length;
}

static struct value get_length(struct machine *machine, argument_list arguments) {
    return integer(machine, length_of(machine, arguments[0]));
}

static struct value part_of(struct machine *machine, struct value whole, int first, int count) {
    if (whole.kind == VALUE_TEXT)
        return value_text(formatted(machine->context, "%.*s", count, whole.text + first));
    return value_list(count ? whole.items + first : NULL, count);
}

static struct value get_item(struct machine *machine, argument_list arguments) {
    int count = length_of(machine, arguments[0]);
    int64_t index = as_integer(machine, arguments[1]);
    if (index < -count || index >= count)
        machine_reject(machine, "position %lld is outside %.200s", (long long)index,
                       value_spelling(machine->context, machine->graph, arguments[0]));
    index += index < 0 ? count : 0;
    return arguments[0].kind == VALUE_TEXT ? part_of(machine, arguments[0], (int)index, 1)
                                           : arguments[0].items[index];
}

static int bound_of(struct machine *machine, struct value bound, int count, int fallback) {
    if (bound.kind == VALUE_NONE)
        return fallback;
    int64_t at = as_integer(machine, bound);
    at += at < 0 ? count : 0;
    return at < 0 ? 0 : at > count ? count : (int)at;
}

static struct value get_part(struct machine *machine, argument_list arguments) {
    int count = length_of(machine, arguments[0]);
    int first = bound_of(machine, arguments[1], count, 0);
    int end = bound_of(machine, arguments[2], count, count);
    return part_of(machine, arguments[0], first, end > first ? end - first : 0);
}

static struct value make_range(struct machine *machine, argument_list arguments) {
    bool both = arguments[1].kind != VALUE_NONE;
    int64_t first = both ? as_integer(machine, arguments[0]) : 0;
    int64_t end = as_integer(machine, arguments[both]), count = 0;
    if (end > first && __builtin_sub_overflow(end, first, &count))
        count = INT64_MAX;
    // An integer costs several times the memory of a list's item.
    machine_spend(machine, count > INT32_MAX ? count : 8 * count);
    struct value *items = new_items(machine, count);
    for (int64_t i = 0; i < count; i++)
        items[i] = integer(machine, first + i);
    return value_list(items, (int)count);
}

static struct value reverse(struct machine *machine, argument_list arguments) {
    struct value list = as_list(machine, arguments[0]), *items = new_items(machine, list.count);
    for (int i = 0; i < list.count; i++)
        items[i] = list.items[list.count - 1 - i];
    return value_list(items, list.count);
}

static int compare_integers(const void *a, const void *b) {
    int64_t x = ((const struct value *)a)->dim->constant;
    int64_t y = ((const struct value *)b)->dim->constant;
    return (x > y) - (x < y);
}

static struct value sorted(struct machine *machine, argument_list arguments) {
    struct value list = as_list(machine, arguments[0]), *items = new_items(machine, list.count);
    for (int i = 0; i < list.count; i++)
        items[i] = integer(machine, as_integer(machine, list.items[i]));
    qsort(items, (size_t)list.count, sizeof *items, compare_integers);
    return value_list(items, list.count);
}

static struct value fold(struct machine *machine, enum op op, struct value list, int identity) {
    struct value pair[2] = {integer(machine, identity)};
    for (int i = 0, count = as_list(machine, list).count; i < count; i++) {
        pair[1] = list.items[i];
        pair[0] = i ? machine_apply(machine, primitive_callee(op), pair) : pair[1];
    }
    return pair[0];
}

static struct value product(struct machine *machine, argument_list arguments) {
    return fold(machine, OP_MUL, arguments[0], 1);
}

static struct value total(struct machine *machine, argument_list arguments) {
    return fold(machine, OP_ADD, arguments[0], 0);
}

static struct value pick(struct machine *machine, argument_list arguments) {
    struct value positions = as_list(machine, arguments[1]);
    struct value *items = new_items(machine, positions.count);
    for (int i = 0; i < positions.count; i++)
        items[i] = get_item(machine, (struct value[]){arguments[0], positions.items[i]});
    return make_list(machine, items, positions.count);
}

static int position_in(struct machine *machine, struct value list, struct value item) {
    machine_spend(machine, (int64_t)as_list(machine, list).count * item.count);
    for (int i = 0; i < list.count; i++)
        if (value_equals(list.items[i], item))
            return i;
    return -1;
}

static struct value find(struct machine *machine, argument_list arguments) {
    int position = position_in(machine, arguments[0], arguments[1]);
    return position < 0 ? (struct value){0} : integer(machine, position);
}

static struct value is_in(struct machine *machine, argument_list arguments) {
    return value_bool(position_in(machine, arguments[1], arguments[0]) >= 0);
}

static struct value is_not_in(struct machine *machine, argument_list arguments) {
    return value_bool(!is_in(machine, arguments).truth);
}

static struct value without(struct machine *machine, argument_list arguments) {
    struct value list = as_list(machine, arguments[0]), *items = new_items(machine, list.count);
    int count = 0;
    for (int i = 0; i < list.count; i++)
        if (position_in(machine, arguments[1], list.items[i]) < 0)
            items[count++] = list.items[i];
    return value_list(items, count);
}

static int count_true(struct machine *machine, struct value list) {
    int found = 0;
    for (int i = 0, count = as_list(machine, list).count; i < count; i++)
        found += as_condition(machine, list.items[i]);
    return found;
}

static struct value every(struct machine *machine, argument_list arguments) {
    return value_bool(count_true(machine, arguments[0]) == arguments[0].count);
}

static struct value some(struct machine *machine, argument_list arguments) {
    return value_bool(count_true(machine, arguments[0]) > 0);
}

// ---- Axes and shapes ----------------------------------------------------------------------------

static struct value axis_of(struct machine *machine, argument_list arguments) {
    return integer(machine, as_axis(machine, arguments[0], as_integer(machine, arguments[1])));
}

static struct value axes_of(struct machine *machine, argument_list arguments) {
    if (arguments[0].kind == VALUE_NONE)
        return make_range(machine, (struct value[]){arguments[1], {0}});
    struct value list = arguments[0].kind == VALUE_LIST ? arguments[0] : value_list(arguments, 1);
    axis_set set = 0;
    for (int i = 0; i < list.count; i++) {
        int axis = as_axis(machine, list.items[i], as_integer(machine, arguments[1]));
        if (has_axis(set, axis))
            machine_reject(machine, "axis %d is given twice", axis);
        set |= axis_bit(axis);
    }
    int axes[MAX_RANK], count = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (has_axis(set, axis))
            axes[count++] = axis;
    return value_integers(machine->context, axes, count);
}

static struct value inverse(struct machine *machine, argument_list arguments) {
    struct value order = as_list(machine, arguments[0]), *items = new_items(machine, order.count);
    for (int i = 0; i < order.count; i++) {
        int axis = as_axis(machine, order.items[i], order.count);
        if (items[axis].kind != VALUE_NONE)
            reject_value(machine, "a permutation", order);
        items[axis] = integer(machine, i);
    }
    return value_list(items, order.count);
}

static struct value broadcast_shapes(struct machine *machine, argument_list arguments) {
    bool second_longer =
        as_list(machine, arguments[1]).count > as_list(machine, arguments[0]).count;
    const struct dim *shape[MAX_RANK], *shorter[MAX_RANK];
    int rank = as_shape(machine, arguments[second_longer], shape);
    int count = as_shape(machine, arguments[!second_longer], shorter);
    for (int i = 0, at = rank - count; i < count; i++, at++) {
        if (dim_equals(shape[at], 1))
            shape[at] = shorter[i];
        else if (shape[at] != shorter[i] && !dim_equals(shorter[i], 1))
            machine_reject(machine, "%s and %s do not broadcast together",
                           value_spelling(machine->context, machine->graph, arguments[0]),
                           value_spelling(machine->context, machine->graph, arguments[1]));
    }
    return value_dims(machine->context, shape, rank);
}

static struct value get_labels(struct machine *machine, argument_list arguments) {
    struct einsum einsum;
    if (arguments[0].kind != VALUE_TEXT || !einsum_parse(arguments[0].text, &einsum))
        reject_value(machine, "a spec such as \"mk,kn->mn\"", arguments[0]);
    struct value *lists = new_items(machine, EINSUM_PARTS);
    for (int part = 0; part < EINSUM_PARTS; part++)
        lists[part] = value_integers(machine->context, einsum.labels[part], einsum.ranks[part]);
    return value_list(lists, EINSUM_PARTS);
}

static struct value make_einsum(struct machine *machine, argument_list arguments) {
    struct einsum einsum = {0};
    for (int part = 0; part < EINSUM_PARTS; part++) {
        const struct dim *labels[MAX_RANK];
        einsum.ranks[part] = as_shape(machine, arguments[part], labels);
        for (int i = 0; i < einsum.ranks[part]; i++) {
            int64_t label = as_integer(machine, value_dim(labels[i]));
            if (label < 0 || label >= EINSUM_LETTERS)
                reject_value(machine, "labels from 0 to 51", arguments[part]);
            einsum.labels[part][i] = (int)label;
        }
    }
    char *spec = NEW(machine->context, char, EINSUM_SPEC_SIZE);
    einsum_spell(&einsum, spec);
    return value_text(spec);
}

static const struct expression default_none = {.kind = EXPRESSION_NONE};

const struct callee list_functions[] = {
    FUNCTION("[]", get_item, {"list"}, {"position"}),
    FUNCTION("[:]", get_part, {"list"}, {"first"}, {"end"}),
    FUNCTION("in", is_in, {"item"}, {"list"}),
    FUNCTION("not in", is_not_in, {"item"}, {"list"}),
    FUNCTION("len", get_length, {"list"}),
    FUNCTION("range", make_range, {"first"}, {"end", .fallback = &default_none}),
    FUNCTION("reverse", reverse, {"list"}),
    FUNCTION("sorted", sorted, {"list"}),
    FUNCTION("product", product, {"list"}),
    FUNCTION("total", total, {"list"}),
    FUNCTION("pick", pick, {"list"}, {"positions"}),
    FUNCTION("find", find, {"list"}, {"item"}),
    FUNCTION("without", without, {"list"}, {"items"}),
    FUNCTION("every", every, {"list"}),
    FUNCTION("some", some, {"list"}),
    FUNCTION("axis_of", axis_of, {"axis"}, {"rank"}),
    FUNCTION("axes_of", axes_of, {"axes"}, {"rank"}),
    FUNCTION("inverse", inverse, {"order"}),
    FUNCTION("broadcast_shapes", broadcast_shapes, {"a"}, {"b"}),
    FUNCTION("labels", get_labels, {"spec"}),
    FUNCTION("einsum", make_einsum, {"a"}, {"b"}, {"result"}),
    {0},
};
