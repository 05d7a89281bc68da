#include "ir/graph/infer.h"

#include "ir/einsum.h"
#include "ir/node.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct inference {
    struct graph *graph;
    struct context *context;
    struct node *node;
    const struct dim **shape;
    const struct node *x; // the first operand; for a leaf, a scalar that stands in
};

PRINTF_LIKE(2, 3) static bool refuse(const struct inference *in, const char *format, ...) {
    char cause[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fail(in->context, FAILURE_INVALID, "%s: %s", op_table[in->node->op].name, cause);
    return false;
}

static const char *type_of(const struct inference *in, const struct node *node) {
    return type_text(in->context, in->graph, node);
}

static const char *text_of(const struct inference *in, const struct dim *dim) {
    return dim_text(in->context, dim, in->graph->symbols.items);
}

// Defers to binding what cannot be decided now.
static bool holds(const struct inference *in, const struct dim *nonnegative) {
    if (dim_is_constant(nonnegative))
        return nonnegative->constant >= 0;
    graph_require(in->graph, nonnegative);
    return true;
}

static bool has_kind(const struct attribute *attribute, char kind) {
    if (isupper((unsigned char)kind)) {
        if (attribute->kind != ATTRIBUTE_LIST)
            return false;
        for (size_t i = 0; i < attribute->count; i++)
            if (!has_kind(attribute->items[i], (char)tolower((unsigned char)kind)))
                return false;
        return true;
    }
    switch (kind) {
    case 'i':
        return attribute->kind == ATTRIBUTE_DIM && dim_is_constant(attribute->dim);
    case 'd':
        return attribute->kind == ATTRIBUTE_DIM;
    case 't':
        return attribute->kind == ATTRIBUTE_DTYPE;
    case 's':
        return attribute->kind == ATTRIBUTE_TEXT;
    default:
        return attribute->kind == ATTRIBUTE_LIST;
    }
}

static const char *kind_name(char kind) {
    static const char kinds[] = "idtsID*";
    static const char *const names[] = {
        "a constant integer",          "an integer or dim", "a type", "text",
        "a list of constant integers", "a list of dims",    "a list",
    };
    return names[strchr(kinds, kind) - kinds];
}

static bool check_signature(const struct inference *in) {
    const struct node *node = in->node;
    const struct op_info *info = &op_table[node->op];
    if (info->operand_count != OP_VARIADIC && node->operand_count != info->operand_count)
        return refuse(in, "expected %d operands, got %d", info->operand_count, node->operand_count);
    if (info->operand_count == OP_VARIADIC && node->operand_count == 0 && node->op != OP_CALL)
        return refuse(in, "expected at least one operand");
    for (int i = 0; info->attribute_kinds[i]; i++) {
        const struct attribute *attribute = node->attributes[i];
        char kind = info->attribute_kinds[i];
        if (!attribute || !has_kind(attribute, kind))
            return refuse(in, "'%s' must be %s", info->attribute_names[i], kind_name(kind));
        if (isupper((unsigned char)kind) && attribute->count > MAX_RANK) {
            fail(in->context, FAILURE_LIMIT, "%s: rank %zu is over the limit of %d", info->name,
                 attribute->count, MAX_RANK);
            return false;
        }
    }
    if (node->operand_count && !dtype_is(in->x->dtype, info->accepts))
        return refuse(in, "not defined for %s", type_of(in, in->x));
    return true;
}

static bool take_shape(const struct inference *in, int attribute) {
    const struct attribute *list = in->node->attributes[attribute];
    in->node->rank = (int)list->count;
    for (size_t i = 0; i < list->count; i++) {
        in->shape[i] = list->items[i]->dim;
        if (!holds(in, in->shape[i]))
            return refuse(in, "extent %s is negative", text_of(in, in->shape[i]));
    }
    return true;
}

static bool wrap_axis(const struct inference *in, int64_t given, int rank, int *axis) {
    if (given < -rank || given >= rank)
        return refuse(in, "axis %" PRId64 " is out of range for rank %d", given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return true;
}

static bool take_axis(const struct inference *in, int *axis) {
    if (!wrap_axis(in, node_integer(in->node, 0), in->x->rank, axis))
        return false;
    in->node->attributes[0] = attribute_integer(in->context, *axis);
    return true;
}

static bool take_axes(const struct inference *in, int attribute, int rank, int *axes) {
    const struct attribute *list = in->node->attributes[attribute];
    axis_set seen = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (!wrap_axis(in, list->items[i]->dim->constant, rank, &axes[i]))
            return false;
        if (has_axis(seen, axes[i]))
            return refuse(in, "axis %d is given twice", axes[i]);
        seen |= axis_bit(axes[i]);
    }
    in->node->attributes[attribute] = attribute_integers(in->context, axes, (int)list->count);
    return true;
}

static bool infer_constant(const struct inference *in) {
    struct node *node = in->node;
    node->dtype = node->attributes[0]->dtype;
    if (!take_shape(in, 1))
        return false;
    const struct dim *bits =
        dim_scale(in->context, node_elements(in->context, node), dtype_table[node->dtype].bits);
    size_t bytes = ((size_t)bits->constant + 7) / 8;
    if (node->attributes[2]->count != bytes)
        return refuse(in, "%s takes %zu bytes, got %zu", type_of(in, node), bytes,
                      node->attributes[2]->count);
    return true;
}

static bool infer_permute(const struct inference *in) {
    int order[MAX_RANK] = {0};
    if ((int)in->node->attributes[0]->count != in->x->rank)
        return refuse(in, "%s needs an order of %d axes, got %zu", type_of(in, in->x), in->x->rank,
                      in->node->attributes[0]->count);
    if (!take_axes(in, 0, in->x->rank, order))
        return false;
    for (int i = 0; i < in->x->rank; i++)
        in->shape[i] = in->x->shape[order[i]];
    return true;
}

static bool infer_reshape(const struct inference *in) {
    if (!take_shape(in, 0))
        return false;
    // Such as [N] to [N // 4, 4], which only a binding can settle.
    const struct dim *gap = dim_sub(in->context, node_elements(in->context, in->x),
                                    node_elements(in->context, in->node));
    if (!holds(in, gap) || !holds(in, dim_scale(in->context, gap, -1)))
        return refuse(in, "%s and %s differ in their numbers of elements", type_of(in, in->x),
                      type_of(in, in->node));
    return true;
}

static bool infer_broadcast(const struct inference *in) {
    int axes[MAX_RANK] = {0};
    if (!take_shape(in, 0) || !take_axes(in, 1, in->node->rank, axes))
        return false;
    if ((int)in->node->attributes[1]->count != in->x->rank)
        return refuse(in, "'axes' must place each axis of %s", type_of(in, in->x));
    for (int i = 0; i < in->x->rank; i++) {
        if (i > 0 && axes[i] < axes[i - 1])
            return refuse(in, "'axes' must increase");
        if (in->x->shape[i] != in->shape[axes[i]] && !dim_equals(in->x->shape[i], 1))
            return refuse(in, "%s does not fit %s", type_of(in, in->x), type_of(in, in->node));
    }
    return true;
}

static bool infer_slice(const struct inference *in) {
    struct context *context = in->context;
    int axis = 0;
    if (!take_axis(in, &axis))
        return false;
    const struct dim *start = node_dim(in->node, 1), *size = node_dim(in->node, 2);
    int64_t step = node_integer(in->node, 3);
    if (step == 0)
        return refuse(in, "the step is 0");
    const struct dim *last =
        dim_add(context, start, dim_scale(context, dim_offset(context, size, -1), step));
    const struct dim *top = dim_offset(context, in->x->shape[axis], -1);
    bool inside =
        dim_equals(size, 0) || (holds(in, size) && holds(in, step > 0 ? start : last) &&
                                holds(in, dim_sub(context, top, step > 0 ? last : start)));
    if (!inside)
        return refuse(in, "%s elements from %s in steps of %" PRId64 " do not fit axis %d of %s",
                      text_of(in, size), text_of(in, start), step, axis, type_of(in, in->x));
    in->shape[axis] = size;
    return true;
}

// An empty window reaches nothing.
static bool window_fits(const struct inference *in, int axis) {
    struct context *context = in->context;
    const struct dim *zero = dim_constant(context, 0);
    const struct dim *low = node_dim(in->node, 3), *high = low;
    for (int i = 0; i < window_rank(in->node); i++) {
        if (dim_equals(in->shape[axis + i], 0))
            return true;
        const struct dim *last = dim_offset(context, in->shape[axis + i], -1);
        const struct dim *step = window_step(in->node, i);
        low = dim_add(context, low, dim_mul(context, last, dim_min(context, step, zero)));
        high = dim_add(context, high, dim_mul(context, last, dim_max(context, step, zero)));
    }
    return holds(in, low) &&
           holds(in, dim_sub(context, dim_offset(context, in->x->shape[axis], -1), high));
}

static bool infer_window(const struct inference *in) {
    struct node *node = in->node;
    int axis = 0, added = window_rank(node);
    if (!take_axis(in, &axis))
        return false;
    if ((int)node->attributes[2]->count != added)
        return refuse(in, "expected a step for each of %d axes, got %zu", added,
                      node->attributes[2]->count);
    if (in->x->rank - 1 + added > MAX_RANK) {
        fail(in->context, FAILURE_LIMIT, "window: rank %d is over the limit of %d",
             in->x->rank - 1 + added, MAX_RANK);
        return false;
    }
    node->rank = in->x->rank - 1 + added;
    for (int i = axis; i < node->rank; i++) {
        in->shape[i] = i < axis + added ? node->attributes[1]->items[i - axis]->dim
                                        : in->x->shape[i + 1 - added];
        if (i < axis + added && !holds(in, in->shape[i]))
            return refuse(in, "extent %s is negative", text_of(in, in->shape[i]));
    }
    return window_fits(in, axis) ||
           refuse(in, "%s from %s, with these steps, does not fit axis %d of %s",
                  shape_text(in->context, in->graph, in->shape + axis, added),
                  text_of(in, node_dim(node, 3)), axis, type_of(in, in->x));
}

static bool infer_repeat(const struct inference *in) {
    struct context *context = in->context;
    int axis = 0;
    if (!take_axis(in, &axis))
        return false;
    const struct dim *times = node_dim(in->node, 1), *size = node_dim(in->node, 2);
    if (!holds(in, dim_offset(context, times, -1)) || !holds(in, size))
        return refuse(in, "'times' must be positive and 'size' must not be negative");
    const struct dim *gap =
        dim_sub(context, in->x->shape[axis], dim_ceil_div(context, size, times));
    if (!holds(in, gap) || !holds(in, dim_scale(context, gap, -1)))
        return refuse(in, "axis %d of %s, with each element %s times, does not give %s", axis,
                      type_of(in, in->x), text_of(in, times), text_of(in, size));
    in->shape[axis] = size;
    return true;
}

static bool infer_concat(const struct inference *in) {
    int axis = 0;
    if (!take_axis(in, &axis))
        return false;
    for (int i = 1; i < in->node->operand_count; i++) {
        const struct node *part = in->node->operands[i];
        bool fits = part->dtype == in->x->dtype && part->rank == in->x->rank;
        for (int j = 0; fits && j < part->rank; j++)
            fits = j == axis || part->shape[j] == in->x->shape[j];
        if (!fits)
            return refuse(in, "%s and %s must differ only along axis %d", type_of(in, in->x),
                          type_of(in, part), axis);
        in->shape[axis] = dim_add(in->context, in->shape[axis], part->shape[axis]);
    }
    return true;
}

static void copy_shape(const struct inference *in, const struct node *from) {
    in->node->rank = from->rank;
    for (int i = 0; i < from->rank; i++)
        in->shape[i] = from->shape[i];
}

static bool check_indices(const struct inference *in, int count, const struct node *like) {
    int given = in->node->operand_count - (in->node->op == OP_SCATTER_SET ? 2 : 1);
    if (given != count)
        return refuse(in, "expected %d indices, one for each axis, got %d", count, given);
    for (int i = 1; i <= count; i++) {
        const struct node *index = in->node->operands[i];
        if (!dtype_is(index->dtype, FAMILY_INTEGER) || !same_shape(index, like))
            return refuse(in, "an index must be integers of shape %s, got %s",
                          shape_text(in->context, in->graph, like->shape, like->rank),
                          type_of(in, index));
    }
    return true;
}

static bool check_accumulator(const struct inference *in) {
    enum dtype wide = dtype_table[in->x->dtype].accumulator;
    return wide == in->x->dtype ||
           refuse(in, "cast %s to %s first", type_of(in, in->x), dtype_table[wide].name);
}

static bool infer_scatter_set(const struct inference *in) {
    const struct node *updates = scatter_updates(in->node);
    if (updates->dtype != in->x->dtype)
        return refuse(in, "the updates %s must have the dtype of %s", type_of(in, updates),
                      type_of(in, in->x));
    return check_indices(in, in->x->rank, updates);
}

static bool infer_elementwise(const struct inference *in) {
    struct node *node = in->node;
    const struct node *last = node->operands[node->operand_count - 1];
    for (int i = 0; i < node->operand_count; i++) {
        const struct node *operand = node->operands[i];
        bool is_condition = node->op == OP_SELECT && i == 0;
        if (is_condition && operand->dtype != DTYPE_BOOL)
            return refuse(in, "the condition must be bool, got %s", type_of(in, operand));
        if (!same_shape(operand, last) || (!is_condition && operand->dtype != last->dtype))
            return refuse(in, "the operands %s and %s must agree", type_of(in, operand),
                          type_of(in, last));
    }
    if (node->op == OP_PHILOX && last->dtype != DTYPE_S64)
        return refuse(in, "the operands must be s64, got %s", type_of(in, last));
    node->dtype =
        node->op == OP_CAST ? node->attributes[0]->dtype : op_result(node->op, last->dtype);
    return true;
}

static bool infer_reduce(const struct inference *in) {
    struct node *node = in->node;
    const struct attribute *name = node->attributes[0];
    enum op op = OP_COUNT;
    if (!op_from_name(name->text, name->count, &op) || !op_has(op, TRAIT_REDUCER))
        return refuse(in, "expected add, mul, min or max, got '%s'", name->text);
    if (!dtype_is(in->x->dtype, op_table[op].accepts))
        return refuse(in, "%s is not defined for %s", name->text, type_of(in, in->x));
    int axes[MAX_RANK] = {0}, count = 0;
    if (!check_accumulator(in) || !take_axes(in, 1, in->x->rank, axes))
        return false;
    axis_set reduced = node_axes(node, 1);
    node->rank = 0;
    for (int axis = 0; axis < in->x->rank; axis++) {
        if (has_axis(reduced, axis))
            axes[count++] = axis;
        else
            in->shape[node->rank++] = in->x->shape[axis];
    }
    node->attributes[1] = attribute_integers(in->context, axes, count);
    return true;
}

// Gives each label's extent, on which the operands must agree.
static bool measure_labels(const struct inference *in, const struct einsum *einsum,
                           const struct dim **extents) {
    struct node *const *operands = in->node->operands;
    const char *spec = in->node->attributes[0]->text;
    for (int side = 0; side < 2; side++) {
        for (int axis = 0; axis < einsum->ranks[side]; axis++) {
            int label = einsum->labels[side][axis];
            char letter = einsum->letters[label];
            const struct dim *extent = operands[side]->shape[axis];
            if (label >= einsum->ranks[EINSUM_RESULT] && !einsum_part_has(einsum, 1 - side, label))
                return refuse(in, "'%c' of \"%s\" is summed, so both operands need it", letter,
                              spec);
            if (extents[label] && extents[label] != extent)
                return refuse(in, "%s and %s disagree on '%c' of \"%s\": %s and %s",
                              type_of(in, operands[0]), type_of(in, operands[1]), letter, spec,
                              text_of(in, extents[label]), text_of(in, extent));
            extents[label] = extent;
        }
    }
    return true;
}

static bool infer_contract(const struct inference *in) {
    struct node *node = in->node;
    const struct node *a = in->x, *b = node->operands[1];
    const char *spec = node->attributes[0]->text;
    struct einsum einsum;
    if (!einsum_parse(spec, &einsum))
        return refuse(in, "expected a spec like \"mk,kn->mn\" with no repeats, got \"%s\"", spec);
    if (einsum.ranks[0] != a->rank || einsum.ranks[1] != b->rank)
        return refuse(in, "\"%s\" does not fit %s and %s", spec, type_of(in, a), type_of(in, b));
    node->dtype = dtype_table[a->dtype].accumulator;
    if (node->dtype != dtype_table[b->dtype].accumulator)
        return refuse(in, "%s and %s have no common accumulator", type_of(in, a), type_of(in, b));

    const struct dim *extents[EINSUM_LETTERS] = {0};
    if (!measure_labels(in, &einsum, extents))
        return false;
    node->rank = einsum.ranks[EINSUM_RESULT];
    for (int i = 0; i < node->rank; i++) {
        if (!extents[i])
            return refuse(in, "'%c' of \"%s\" is in neither operand", einsum.letters[i], spec);
        in->shape[i] = extents[i];
    }
    char canonical[EINSUM_SPEC_SIZE];
    einsum_spell(&einsum, canonical);
    node->attributes[0] = attribute_text(in->context, canonical);
    return true;
}

static bool infer_grouped_contract(const struct inference *in) {
    struct node *node = in->node;
    const struct node *a = in->x, *b = node->operands[1], *offsets = node->operands[2];
    if (a->rank != 2 || b->rank < 2 || b->rank > 3 || a->shape[1] != b->shape[b->rank - 2])
        return refuse(in, "expected [M, K] by [G, K, N] or by [K, N], got %s and %s",
                      type_of(in, a), type_of(in, b));
    if (offsets->rank != 1 || !dtype_is(offsets->dtype, FAMILY_INTEGER) ||
        (groups_rows(node) && offsets->shape[0] != b->shape[0]))
        return refuse(in, "expected an integer offset for each group of %s by %s, got %s",
                      type_of(in, a), type_of(in, b), type_of(in, offsets));
    if (!holds(in, dim_offset(in->context, offsets->shape[0], -1)))
        return refuse(in, "expected at least one group");
    node->dtype = dtype_table[a->dtype].accumulator;
    if (node->dtype != dtype_table[b->dtype].accumulator)
        return refuse(in, "%s and %s have no common accumulator", type_of(in, a), type_of(in, b));
    struct contraction contraction = contraction_of(node);
    node->rank = groups_rows(node) ? 2 : 3;
    for (int axis = 0; axis < node->rank; axis++)
        in->shape[axis] = contraction.extents[axis];
    return true;
}

static bool take_line_axis(const struct inference *in) {
    int axis = 0;
    if (!wrap_axis(in, node_integer(in->node, 1), in->x->rank, &axis))
        return false;
    in->node->attributes[1] = attribute_integer(in->context, axis);
    return true;
}

static bool infer_scan(const struct inference *in) {
    const struct node *node = in->node;
    const char *name = node->attributes[0]->text;
    enum op op = reduce_op(node);
    if (op == OP_COUNT || (op != OP_FMA && !op_has(op, TRAIT_REDUCER)))
        return refuse(in, "expected add, mul, min, max or fma, got '%s'", name);
    if (node->operand_count != op_table[op].operand_count - 1)
        return refuse(in, "%s takes %s, got %d", name, op == OP_FMA ? "two terms" : "one term",
                      node->operand_count);
    return infer_elementwise(in) && check_accumulator(in) && take_line_axis(in);
}

static bool infer_ranking(const struct inference *in) {
    struct node *node = in->node;
    if (reduce_op(node) != OP_MIN && reduce_op(node) != OP_MAX)
        return refuse(in, "expected min or max, got '%s'", node->attributes[0]->text);
    if (!take_line_axis(in))
        return false;
    int axis = line_axis(node);
    const struct dim *count = node_dim(node, 2);
    if (!holds(in, count) || !holds(in, dim_sub(in->context, in->x->shape[axis], count)))
        return refuse(in, "axis %d of %s does not have %s elements to give", axis,
                      type_of(in, in->x), text_of(in, count));
    node->dtype = DTYPE_S64;
    in->shape[axis] = count;
    return true;
}

static bool infer_beside(const struct inference *in) {
    const char *unmet = in->node->attributes[0]->text;
    return strcmp(unmet, "fail") == 0 || strcmp(unmet, "warn") == 0 ||
           strcmp(unmet, "ignore") == 0 ||
           refuse(in, "expected \"fail\", \"warn\" or \"ignore\", got \"%.40s\"", unmet);
}

static bool infer_type(const struct inference *in) {
    struct node *node = in->node;
    switch (node->op) {
    case OP_INPUT:
        node->dtype = node->attributes[1]->dtype;
        return take_shape(in, 2);
    case OP_CONSTANT:
        return infer_constant(in);
    case OP_IOTA:
        node->dtype = DTYPE_S64;
        in->shape[node->rank++] = node_dim(node, 0);
        return holds(in, in->shape[0]) || refuse(in, "the size is negative");
    case OP_DIM:
        node->dtype = DTYPE_S64;
        return true;
    case OP_CALL:
        node->dtype = node->attributes[2]->dtype;
        return take_shape(in, 3);
    case OP_PERMUTE:
        return infer_permute(in);
    case OP_RESHAPE:
        return infer_reshape(in);
    case OP_BROADCAST:
        return infer_broadcast(in);
    case OP_SLICE:
        return infer_slice(in);
    case OP_WINDOW:
        return infer_window(in);
    case OP_REPEAT:
        return infer_repeat(in);
    case OP_CONCAT:
        return infer_concat(in);
    case OP_BESIDE:
        return infer_beside(in);
    case OP_BARRIER:
        return true;
    case OP_GATHER:
        copy_shape(in, node->operands[node->operand_count - 1]);
        return check_indices(in, in->x->rank, node);
    case OP_SCATTER_ADD:
        return check_accumulator(in) && take_shape(in, 0) && check_indices(in, node->rank, in->x);
    case OP_SCATTER_SET:
        return infer_scatter_set(in);
    case OP_REDUCE:
        return infer_reduce(in);
    case OP_CONTRACT:
        return infer_contract(in);
    case OP_GROUPED_CONTRACT:
        return infer_grouped_contract(in);
    case OP_SCAN:
        return infer_scan(in);
    case OP_RANKING:
        return infer_ranking(in);
    default:
        return infer_elementwise(in);
    }
}

// Every offset into the tensor must fit in 64 bits, even if counted in bits.
static bool check_size(const struct inference *in) {
    int64_t bits = 64;
    for (int i = 0; i < in->node->rank; i++) {
        const struct dim *extent = in->shape[i];
        if (dim_is_constant(extent) && extent->constant > 0 &&
            __builtin_mul_overflow(bits, extent->constant, &bits))
            return refuse(in, "the size of %s overflows 64 bits", type_of(in, in->node));
    }
    return true;
}

bool infer_node(struct graph *graph, struct node *node, const struct dim *shape[MAX_RANK]) {
    static const struct dim *const no_axes[MAX_RANK];
    static const struct node nothing = {.shape = no_axes};
    const struct node *first = node->operand_count ? node->operands[0] : &nothing;
    struct inference in = {graph, graph->context, node, shape, first};
    node->shape = shape;
    node->dtype = first->dtype;
    copy_shape(&in, first);
    return check_signature(&in) && infer_type(&in) && check_size(&in) && !failed(graph->context);
}
