#include "tests/support/random_steps.h"

#include "ir/scalar.h"

enum {
    MAX_PRODUCTS_PER_ELEMENT = 64
};

static struct node *build_select(struct graph *graph, struct node *condition, struct node *a,
                                 struct node *b) {
    return build_elementwise(graph, OP_SELECT, (struct node *[]){condition, a, b}, 3);
}

static int64_t value_of(const struct grower *grower, const struct dim *dim) {
    return bound_size(&dim, 1, grower->symbols);
}

static const struct dim *fixed(struct grower *grower, int64_t value) {
    return dim_constant(grower->context, value);
}

const struct dim *grow_extent(struct grower *grower) {
    return grower->extents.items[choose(grower->choices, grower->extents.count)];
}

enum dtype grow_dtype(struct grower *grower) {
    static const enum dtype common[] = {DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_BF16, DTYPE_F16};
    int index = choose(grower->choices, 2 * DTYPE_COUNT + 5);
    return index < DTYPE_COUNT + 5 ? common[index % 5] : (enum dtype)(index - DTYPE_COUNT - 5);
}

struct node *grow_pick(struct grower *grower) {
    int back = one_in(grower->choices, 3) ? choose(grower->choices, 8) : 0;
    return grower->values.items[grower->values.count - 1 - back % grower->values.count];
}

const struct dim *const *grow_strides(struct grower *grower, const struct dim *const *shape,
                                      int rank, bool is_input) {
    struct context *context = grower->context;
    if (rank == 0 || !one_in(grower->choices, 4))
        return NULL;
    int order[MAX_RANK];
    choose_order(grower->choices, order, rank);
    const struct dim **strides = NEW(context, const struct dim *, rank);
    const struct dim *stride = fixed(grower, one_in(grower->choices, 5) ? 3 : 1);
    for (int i = rank - 1; i >= 0; i--) {
        strides[order[i]] = is_input && one_in(grower->choices, 8) ? fixed(grower, 0) : stride;
        stride = dim_mul(context, stride, shape[order[i]]);
        stride = dim_offset(context, stride, one_in(grower->choices, 3) ? 5 : 0);
    }
    return strides;
}

struct node *grow_input(struct grower *grower, enum dtype dtype, const struct dim *const *shape,
                        int rank) {
    const char *name = formatted(grower->context, "x%d", grower->graph->inputs.count);
    return graph_add_input(grower->graph, name, dtype, shape, rank,
                           grow_strides(grower, shape, rank, true));
}

static struct node *grow_constant(struct grower *grower, enum dtype dtype,
                                  const struct dim *extent) {
    static const double reals[] = {1, 0, 2, -1, 0.5, -0.75, 3, 0.1};
    struct context *context = grower->context;
    if (!extent || !dim_is_constant(extent) || extent->constant > 9)
        return build_real(grower->graph, dtype, CHOOSE_FROM(grower->choices, reals));
    int64_t data[9] = {0};
    for (int i = 0; i < extent->constant; i++) {
        union scalar value = {.real = reals[(i * 3) % 7]};
        scalar_store(dtype, data, i, scalar_cast(DTYPE_F64, dtype, value));
    }
    size_t size = (size_t)(extent->constant * dtype_table[dtype].bits + 7) / 8;
    const struct attribute *attributes[] = {attribute_dtype(context, dtype),
                                            attribute_dims(context, &extent, 1),
                                            attribute_bytes(context, data, size)};
    return graph_node(grower->graph, OP_CONSTANT, NULL, 0, attributes);
}

// `x` permuted and broadcast to the shape, or NULL if the shape lacks one of its extents.
static struct node *fitted(struct grower *grower, struct node *x, const struct dim *const *shape,
                           int rank) {
    int order[MAX_RANK], axes[MAX_RANK], count = 0;
    axis_set used = 0;
    for (int axis = 0; axis < rank; axis++) {
        for (int own = 0; own < x->rank; own++) {
            if (!has_axis(used, own) && x->shape[own] == shape[axis]) {
                used |= axis_bit(own);
                order[count] = own;
                axes[count++] = axis;
                break;
            }
        }
    }
    if (count < x->rank)
        return NULL;
    return build_broadcast(grower->graph, build_permute(grower->graph, x, order), shape, rank,
                           axes);
}

// A new input that lacks some axes of the shape, or has them with extent 1.
static struct node *partial_input(struct grower *grower, enum dtype dtype,
                                  const struct dim *const *shape, int rank) {
    const struct dim *own[MAX_RANK];
    int axes[MAX_RANK], count = 0;
    for (int axis = 0; axis < rank; axis++) {
        int kind = choose(grower->choices, 4);
        if (kind == 3)
            continue;
        own[count] = kind == 2 ? fixed(grower, 1) : shape[axis];
        axes[count++] = axis;
    }
    return build_broadcast(grower->graph, grow_input(grower, dtype, own, count), shape, rank, axes);
}

// Any value of this type and shape: an input, a constant, positions, or one computed earlier.
static struct node *partner(struct grower *grower, enum dtype dtype, const struct dim *const *shape,
                            int rank) {
    struct graph *graph = grower->graph;
    struct node *x = NULL;
    switch (choose(grower->choices, 10)) {
    case 0:
    case 1:
        return grow_input(grower, dtype, shape, rank);
    case 2:
    case 3:
        return partial_input(grower, dtype, shape, rank);
    case 4:
        x = grow_constant(grower, dtype, NULL);
        break;
    case 5:
        if (rank == 0 || one_in(grower->choices, 4))
            x = build_dim(graph, grow_extent(grower));
        else if (one_in(grower->choices, 3))
            x = grow_constant(grower, dtype, shape[choose(grower->choices, rank)]);
        else
            x = build_positions(graph, shape, rank, choose(grower->choices, rank));
        break;
    default:
        x = grower->values.items[choose(grower->choices, grower->values.count)];
    }
    x = fitted(grower, x, shape, rank);
    return x ? build_cast(graph, x, dtype) : grow_input(grower, dtype, shape, rank);
}

static struct node *partner_of(struct grower *grower, const struct node *x) {
    return partner(grower, x->dtype, x->shape, x->rank);
}

static struct node *at_least_one(struct graph *graph, struct node *x) {
    return build_binary(graph, OP_ADD, build_unary(graph, OP_ABS, x), build_full_like(graph, x, 1));
}

static struct node *grow_condition(struct grower *grower, struct node *x) {
    static const enum dtype types[] = {DTYPE_BOOL, DTYPE_S64, DTYPE_S32, DTYPE_F32};
    enum dtype dtype = CHOOSE_FROM(grower->choices, types);
    struct node *a = partner(grower, dtype, x->shape, x->rank);
    if (dtype == DTYPE_BOOL)
        return a;
    enum op op = (enum op)(OP_EQ + choose(grower->choices, 4));
    return build_binary(grower->graph, op, a, partner_of(grower, a));
}

static enum op choose_elementwise(struct grower *grower, enum dtype dtype) {
    static const enum op common[] = {OP_ADD, OP_MUL, OP_SUB, OP_MAX, OP_SELECT};
    int count = OP_PHILOX - OP_NEG + 1;
    int index = choose(grower->choices, count + 15);
    enum op op = index < 15 ? common[index % 5] : (enum op)(OP_NEG + index - 15);
    while (op != OP_PHILOX && !dtype_is(dtype, op_table[op].accepts))
        op++;
    return op;
}

struct node *grow_elementwise(struct grower *grower, struct node *x) {
    struct graph *graph = grower->graph;
    enum op op = choose_elementwise(grower, x->dtype);
    if (op == OP_SELECT) {
        struct node *condition = grow_condition(grower, x);
        return build_select(graph, condition, x, partner_of(grower, x));
    }
    if (op == OP_PHILOX)
        x = build_cast(graph, x, DTYPE_S64);
    struct node *operands[3] = {x};
    int count = op_table[op].operand_count;
    for (int i = 1; i < count; i++)
        operands[i] = partner_of(grower, x);
    if (count > 1 && one_in(grower->choices, 3)) {
        operands[0] = operands[count - 1];
        operands[count - 1] = x;
    }
    if (op == OP_LOG || op == OP_LOG2 || op == OP_LOG10 || op == OP_SQRT || op == OP_POW)
        operands[0] = at_least_one(graph, operands[0]);
    if ((op == OP_DIV || op == OP_FMOD) && dtype_is(x->dtype, FAMILY_FLOAT))
        operands[1] = at_least_one(graph, operands[1]);
    return build_elementwise(graph, op, operands, count);
}

struct node *grow_cast(struct grower *grower, struct node *x) {
    return build_cast(grower->graph, x, grow_dtype(grower));
}

// Copies x's shape with `count` extents from `start` replaced by `extents`, and gives the rank.
static int splice(const struct dim **shape, const struct node *x, int start, int count,
                  const struct dim *const *extents, int extent_count) {
    int rank = 0;
    for (int axis = 0; axis <= x->rank; axis++) {
        for (int i = 0; axis == start && i < extent_count; i++)
            shape[rank++] = extents[i];
        if (axis < x->rank && (axis < start || axis >= start + count))
            shape[rank++] = x->shape[axis];
    }
    return rank;
}

// Joins up to three axes, and splits them again in some other way.
static struct node *grow_reshape(struct grower *grower, struct node *x, int axis) {
    int count = 1 + choose(grower->choices, 3);
    count = count < x->rank - axis ? count : x->rank - axis;
    const struct dim *joined = dim_product(grower->context, x->shape + axis, count);
    const struct dim *parts[2] = {joined}, *shape[MAX_RANK];
    const struct dim *factors[] = {NULL, fixed(grower, 1), fixed(grower, 2), fixed(grower, 3),
                                   x->shape[axis + count - 1]};
    const struct dim *factor = CHOOSE_FROM(grower->choices, factors);
    bool splits = factor && value_of(grower, factor) > 0 &&
                  (parts[1] = dim_exact_div(grower->context, joined, factor));
    if (splits)
        parts[0] = factor;
    return build_reshape(grower->graph, x, shape, splice(shape, x, axis, count, parts, 1 + splits));
}

static struct node *grow_slice(struct grower *grower, struct node *x, int axis) {
    static const int steps[] = {1, 1, 2, -1, 3, -2};
    struct context *context = grower->context;
    int step = CHOOSE_FROM(grower->choices, steps), skipped = choose(grower->choices, 3);
    int dropped = choose(grower->choices, 3);
    if (skipped + dropped >= value_of(grower, x->shape[axis]))
        return NULL;
    const struct dim *span = dim_offset(context, x->shape[axis], -skipped - dropped);
    const struct dim *size = dim_ceil_div(context, span, fixed(grower, step < 0 ? -step : step));
    const struct dim *start =
        step > 0 ? fixed(grower, skipped) : dim_offset(context, x->shape[axis], -1 - skipped);
    return build_slice(grower->graph, x, axis, start,
                       one_in(grower->choices, 6) ? fixed(grower, 1) : size, step);
}

static struct node *grow_repeat(struct grower *grower, struct node *x, int axis) {
    static const int counts[] = {2, 3, 8, 16, 32};
    struct context *context = grower->context;
    int times = CHOOSE_FROM(grower->choices, counts);
    bool whole = !dim_is_constant(x->shape[axis]) || x->shape[axis]->constant == 0;
    const struct dim *size = dim_offset(context, dim_scale(context, x->shape[axis], times),
                                        whole ? 0 : -choose(grower->choices, times));
    const struct attribute *attributes[] = {attribute_integer(context, axis),
                                            attribute_integer(context, times),
                                            attribute_dim(context, size)};
    return graph_node(grower->graph, OP_REPEAT, &x, 1, attributes);
}

static struct node *grow_concat(struct grower *grower, struct node *x, int axis) {
    struct node *parts[3];
    int count = 2 + choose(grower->choices, 2), own = choose(grower->choices, count);
    for (int i = 0; i < count; i++) {
        const struct dim *extent = grow_extent(grower), *shape[MAX_RANK];
        int rank = splice(shape, x, axis, 1, &extent, 1);
        parts[i] = i == own ? x : partner(grower, x->dtype, shape, rank);
    }
    return build_concat(grower->graph, parts, count, axis);
}

static struct node *zero_padded(struct grower *grower, struct node *x, int axis) {
    struct node *parts[] = {NULL, x, NULL};
    for (int i = 0; i < 3; i += 2) {
        const struct dim *width = fixed(grower, choose(grower->choices, 4)), *shape[MAX_RANK];
        int rank = splice(shape, x, axis, 1, &width, 1);
        parts[i] = build_broadcast(grower->graph, build_integer(grower->graph, x->dtype, 0), shape,
                                   rank, NULL);
    }
    return build_concat(grower->graph, parts, 3, axis);
}

// Windows and their taps, of which either may be left out as a single one. Taps may run backwards.
struct node *grow_window(struct grower *grower, struct node *x) {
    static const int sizes[] = {3, 2, 1, 4, 7, 16}, strides[] = {1, 1, 2, 3, 16},
                     gaps[] = {1, 1, -1, 2};
    struct choices *choices = grower->choices;
    if (x->rank == 0)
        return NULL;
    int axis = x->rank - 1 - choose(choices, x->rank), size = CHOOSE_FROM(choices, sizes);
    int stride = CHOOSE_FROM(choices, strides), gap = CHOOSE_FROM(choices, gaps);
    int reach = (size - 1) * (gap < 0 ? -gap : gap);
    if (one_in(choices, 2))
        x = zero_padded(grower, x, axis);
    if (reach >= value_of(grower, x->shape[axis]))
        return NULL;
    const struct dim *room = dim_offset(grower->context, x->shape[axis], -reach);
    const struct dim *shape[] = {dim_ceil_div(grower->context, room, fixed(grower, stride)),
                                 fixed(grower, size)};
    const struct dim *steps[] = {fixed(grower, stride), fixed(grower, gap)};
    return build_window(grower->graph, x, axis, shape, steps,
                        one_in(choices, 5) ? choose(choices, 2) : 2,
                        fixed(grower, gap < 0 ? reach : 0));
}

static struct node *grow_broadcast(struct grower *grower, struct node *x) {
    const struct dim *extent = grow_extent(grower), *shape[MAX_RANK];
    int at = choose(grower->choices, x->rank + 1), axes[MAX_RANK];
    bool widens = at < x->rank && dim_equals(x->shape[at], 1);
    for (int axis = 0; axis < x->rank; axis++)
        axes[axis] = axis + (!widens && axis >= at);
    return build_broadcast(grower->graph, x, shape, splice(shape, x, at, widens, &extent, 1), axes);
}

struct node *grow_view(struct grower *grower, struct node *x) {
    if (x->rank == 0)
        return grow_broadcast(grower, x);
    int kind = choose(grower->choices, 12), axis = choose(grower->choices, x->rank);
    int order[MAX_RANK];
    switch (kind) {
    case 0:
    case 1:
    case 2:
        choose_order(grower->choices, order, x->rank);
        return build_permute(grower->graph, x, order);
    case 3:
    case 4:
        return grow_broadcast(grower, x);
    case 5:
    case 6:
    case 7:
        return grow_reshape(grower, x, axis);
    case 8:
    case 9:
        return grow_slice(grower, x, axis);
    case 10:
        return grow_concat(grower, x, axis);
    default:
        if (one_in(grower->choices, 4))
            return graph_node(grower->graph, OP_BESIDE, (struct node *[]){x, grow_pick(grower)}, 2,
                              (const struct attribute *[OP_MAX_ATTRIBUTES]){
                                  attribute_text(grower->graph->context, "warn")});
        if (one_in(grower->choices, 3))
            return graph_node(grower->graph, OP_BARRIER, &x, 1, NULL);
        return grow_repeat(grower, x, axis);
    }
}

// Half the time the result goes back into its operand, as in a softmax or a norm.
struct node *grow_reduction(struct grower *grower, struct node *x) {
    static const enum op reducers[] = {OP_ADD, OP_ADD, OP_MAX, OP_ADD, OP_MIN, OP_MUL};
    struct graph *graph = grower->graph;
    enum op op = CHOOSE_FROM(grower->choices, reducers);
    if (x->rank == 0)
        return NULL;
    axis_set axes = one_in(grower->choices, 2)
                        ? 1 + (axis_set)choose(grower->choices, (int)all_axes(x->rank))
                        : axis_bit(x->rank - 1);
    if (!dtype_is(x->dtype, op_table[op].accepts))
        x = build_cast(graph, x, DTYPE_S32);
    struct node *reduced = build_reduce(graph, op, x, axes);
    if (!one_in(grower->choices, 2) || reduced->dtype == DTYPE_BOOL)
        return reduced;
    int kept[MAX_RANK], count = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (!has_axis(axes, axis))
            kept[count++] = axis;
    return build_binary(graph, OP_SUB, build_cast(graph, x, reduced->dtype),
                        build_broadcast(graph, reduced, x->shape, x->rank, kept));
}

struct labelled {
    int rank, labels[MAX_RANK];
};

static void shuffle(struct grower *grower, struct labelled *axes) {
    struct labelled before = *axes;
    int order[MAX_RANK];
    if (!one_in(grower->choices, 2))
        return;
    choose_order(grower->choices, order, axes->rank);
    for (int i = 0; i < axes->rank; i++)
        axes->labels[i] = before.labels[order[i]];
}

// An input with one value for each group along an axis, repeated over its group.
static struct node *group_input(struct grower *grower, enum dtype dtype,
                                const struct dim *const *shape, int rank, int axis, int size) {
    struct context *context = grower->context;
    const struct dim *groups[MAX_RANK];
    for (int i = 0; i < rank; i++)
        groups[i] = i == axis ? dim_ceil_div(context, shape[i], fixed(grower, size)) : shape[i];
    struct node *input = grow_input(grower, dtype, groups, rank);
    const struct attribute *attributes[] = {attribute_integer(context, axis),
                                            attribute_integer(context, size),
                                            attribute_dim(context, shape[axis])};
    return graph_node(grower->graph, OP_REPEAT, &input, 1, attributes);
}

static struct node *dequantised(struct grower *grower, const struct dim *const *shape, int rank) {
    static const enum dtype types[] = {DTYPE_S8, DTYPE_U4, DTYPE_S4, DTYPE_U8};
    static const int sizes[] = {32, 16, 8, 3, 64, 1};
    struct graph *graph = grower->graph;
    enum dtype dtype = CHOOSE_FROM(grower->choices, types);
    int axis = choose(grower->choices, rank), size = CHOOSE_FROM(grower->choices, sizes);
    struct node *codes = build_cast(graph, grow_input(grower, dtype, shape, rank), DTYPE_F32);
    if (one_in(grower->choices, 2)) {
        struct node *zero = group_input(grower, dtype, shape, rank, axis, size);
        codes = build_binary(graph, OP_SUB, codes, build_cast(graph, zero, DTYPE_F32));
    }
    return build_binary(graph, OP_MUL, codes,
                        group_input(grower, DTYPE_F32, shape, rank, axis, size));
}

static struct node *other_operand(struct grower *grower, enum dtype dtype,
                                  const struct dim *const *shape, int rank) {
    struct choices *choices = grower->choices;
    enum dtype own = one_in(choices, 4) ? grow_dtype(grower) : dtype;
    if (own == DTYPE_BOOL || dtype_table[own].accumulator != dtype_table[dtype].accumulator)
        own = dtype;
    int kind = choose(choices, 6);
    struct node *y = kind == 5 && rank > 0 && dtype_is(own, FAMILY_FLOAT)
                         ? dequantised(grower, shape, rank)
                     : kind < 3 ? grow_input(grower, own, shape, rank)
                                : partner(grower, own, shape, rank);
    if (one_in(choices, 4))
        y = grow_elementwise(grower, y);
    return build_cast(grower->graph, y, own);
}

// Each axis of `x` stays its own, is summed, or is a batch axis. The other operand may bring more.
struct node *grow_contraction(struct grower *grower, struct node *x) {
    struct choices *choices = grower->choices;
    if (x->dtype == DTYPE_BOOL)
        return NULL;
    static const int new_axes[] = {1, 1, 1, 1, 1, 1, 0, 2};
    const struct dim *extents[MAX_RANK], *shape[MAX_RANK];
    struct labelled own = {0}, other = {0}, result = {0};
    int count = x->rank + CHOOSE_FROM(choices, new_axes);
    int summed = x->rank ? x->rank - 1 - choose(choices, x->rank) : -1;
    for (int label = 0; label < count; label++) {
        int kind = label < x->rank ? choose(choices, 16) : 0;
        bool is_summed = (label == summed) != (kind == 15);
        bool is_batch = kind >= (x->rank > 2 && label == 0 ? 8 : 14);
        extents[label] = label < x->rank ? x->shape[label] : grow_extent(grower);
        if (label < x->rank)
            own.labels[own.rank++] = label;
        if (label >= x->rank || is_summed || is_batch)
            other.labels[other.rank++] = label;
        if (!is_summed)
            result.labels[result.rank++] = label;
    }
    if (bound_size(extents, count, grower->symbols) >
        MAX_PRODUCTS_PER_ELEMENT * grower->max_elements)
        return NULL;
    shuffle(grower, &other);
    shuffle(grower, &result);
    for (int axis = 0; axis < other.rank; axis++)
        shape[axis] = extents[other.labels[axis]];
    struct node *y = other_operand(grower, x->dtype, shape, other.rank);
    if (one_in(choices, 3))
        return build_labelled_contract(grower->graph, y, other.labels, x, own.labels, result.labels,
                                       result.rank);
    return build_labelled_contract(grower->graph, x, own.labels, y, other.labels, result.labels,
                                   result.rank);
}

// Offsets that rise in steps of any size, or now and then are in no order. Either may leave the
// extent.
static struct node *grow_offsets(struct grower *grower, const struct dim *groups,
                                 const struct dim *extent) {
    struct graph *graph = grower->graph;
    struct context *context = grower->context;
    struct node *draws = build_cast(graph, grow_input(grower, DTYPE_U4, &groups, 1), DTYPE_S64);
    struct node *offsets =
        build_binary(graph, OP_DIV, build_binary(graph, OP_MUL, draws, build_dim(graph, extent)),
                     build_integer(graph, DTYPE_S64, 13));
    if (one_in(grower->choices, 4))
        return build_binary(graph, OP_SUB, offsets, build_integer(graph, DTYPE_S64, 1));
    const struct attribute *attributes[] = {attribute_text(context, "max"),
                                            attribute_integer(context, 0)};
    return build_cast(graph, graph_node(graph, OP_SCAN, &offsets, 1, attributes), DTYPE_S32);
}

struct node *grow_grouped_contraction(struct grower *grower, struct node *x) {
    if (x->dtype == DTYPE_BOOL || x->rank != 2)
        return NULL;
    if (one_in(grower->choices, 3))
        x = build_permute(grower->graph, x, (int[]){1, 0});
    bool of_rows = one_in(grower->choices, 2);
    const struct dim *groups = one_in(grower->choices, 2)
                                   ? grower->extents.items[0]
                                   : fixed(grower, 1 + choose(grower->choices, 20));
    const struct dim *shape[] = {groups, x->shape[1], grow_extent(grower)};
    if (value_of(grower, groups) == 0)
        return NULL;
    struct node *y = other_operand(grower, x->dtype, shape + !of_rows, 2 + of_rows);
    struct node *offsets = grow_offsets(grower, groups, x->shape[!of_rows]);
    return graph_node(grower->graph, OP_GROUPED_CONTRACT, (struct node *[]){x, y, offsets}, 3,
                      NULL);
}

// Factors are -1, 0 or 1, so that a long line stays in range.
static struct node *grow_factors(struct grower *grower, struct node *x) {
    struct graph *graph = grower->graph;
    struct node *signs = build_select(graph, grow_condition(grower, x),
                                      build_full_like(graph, x, 1), build_full_like(graph, x, -1));
    return one_in(grower->choices, 2) ? signs
                                      : build_select(graph, grow_condition(grower, x), signs,
                                                     build_full_like(graph, x, 0));
}

struct node *grow_scan(struct grower *grower, struct node *x) {
    static const enum op ops[] = {OP_ADD, OP_FMA, OP_MAX, OP_ADD, OP_MIN, OP_MUL};
    if (x->rank == 0)
        return NULL;
    enum op op = CHOOSE_FROM(grower->choices, ops);
    x = build_cast(grower->graph, x,
                   x->dtype == DTYPE_BOOL ? DTYPE_S32 : dtype_table[x->dtype].accumulator);
    struct node *terms[] = {op == OP_FMA || op == OP_MUL ? grow_factors(grower, x) : x, x};
    const struct attribute *attributes[] = {
        attribute_text(grower->context, op_table[op].name),
        attribute_integer(grower->context, x->rank - 1 - choose(grower->choices, x->rank))};
    return graph_node(grower->graph, OP_SCAN, terms, 1 + (op == OP_FMA), attributes);
}

struct node *grow_ranking(struct grower *grower, struct node *x) {
    static const int counts[] = {-1, 2, -1, 1, 8, 40, 0};
    struct context *context = grower->context;
    if (x->rank == 0)
        return NULL;
    int axis = x->rank - 1 - choose(grower->choices, x->rank);
    int count = CHOOSE_FROM(grower->choices, counts);
    bool is_whole = count < 0 || count > value_of(grower, x->shape[axis]);
    const struct attribute *attributes[] = {
        attribute_text(context, one_in(grower->choices, 2) ? "max" : "min"),
        attribute_integer(context, axis),
        attribute_dim(context, is_whole ? x->shape[axis] : fixed(grower, count))};
    return graph_node(grower->graph, OP_RANKING, &x, 1, attributes);
}

// Either positions along an axis, or integers that often lie outside the table.
static struct node *grow_index(struct grower *grower, const struct dim *const *shape, int rank) {
    static const enum dtype types[] = {DTYPE_S64, DTYPE_S32, DTYPE_U4, DTYPE_U32, DTYPE_S8};
    if (rank > 0 && one_in(grower->choices, 3))
        return build_positions(grower->graph, shape, rank, choose(grower->choices, rank));
    return partial_input(grower, CHOOSE_FROM(grower->choices, types), shape, rank);
}

struct node *grow_indexing(struct grower *grower, struct node *x) {
    struct graph *graph = grower->graph;
    const struct dim *shape[MAX_RANK];
    struct node *operands[1 + MAX_RANK] = {x};
    bool scatters = one_in(grower->choices, 2) && x->dtype != DTYPE_BOOL;
    int rank = 1 + choose(grower->choices, 2);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = grow_extent(grower);
    if (!scatters) {
        for (int i = 1; i <= x->rank; i++)
            operands[i] = grow_index(grower, shape, rank);
        return x->rank ? graph_node(graph, OP_GATHER, operands, 1 + x->rank, NULL) : NULL;
    }
    operands[0] = build_cast(graph, x, dtype_table[x->dtype].accumulator);
    for (int i = 1; i <= rank; i++)
        operands[i] = grow_index(grower, x->shape, x->rank);
    const struct attribute *attributes[] = {attribute_dims(grower->context, shape, rank)};
    return graph_node(graph, OP_SCATTER_ADD, operands, 1 + rank, attributes);
}

// `x` is either written to, or is the updates. Indices often repeat.
struct node *grow_write(struct grower *grower, struct node *x) {
    const struct dim *shape[MAX_RANK];
    int rank = one_in(grower->choices, 2) ? x->rank : choose(grower->choices, 4);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] =
            rank == x->rank && !one_in(grower->choices, 3) ? x->shape[axis] : grow_extent(grower);
    struct node *other = partner(grower, x->dtype, shape, rank);
    bool is_updates = one_in(grower->choices, 3);
    struct node *table = is_updates ? other : x, *updates = is_updates ? x : other;
    struct node *operands[2 + MAX_RANK] = {table};
    for (int axis = 0; axis < table->rank; axis++)
        operands[1 + axis] =
            axis < updates->rank && one_in(grower->choices, 2)
                ? build_positions(grower->graph, updates->shape, updates->rank, axis)
                : grow_index(grower, updates->shape, updates->rank);
    operands[1 + table->rank] = updates;
    return graph_node(grower->graph, OP_SCATTER_SET, operands, 2 + table->rank, NULL);
}

struct node *grow_convolution(struct grower *grower, struct node *x) {
    for (int axes = 1 + choose(grower->choices, 2); x && axes > 0; axes--)
        x = grow_window(grower, x);
    return x && x->rank <= RANDOM_MAX_RANK ? grow_contraction(grower, x) : NULL;
}
