// A bias that is looked up by relative position, as table[bucket(j - i)], has one value on each
// diagonal. The bucket is worked out once for each diagonal, and the scores then read a small table
// at j - i, with unit stride. The gradient is summed along the diagonals in the same way.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/normalize/view.h"

// Of the expression that gives a bucket.
enum {
    MAX_DEPTH = 64,
    MAX_SHIFT = 1 << 20
};

// What adding 1 to every position at once does to a value.
struct drift {
    bool known;
    bool bent; // more than a sum of positions
    int shift; // is added to the value
    int depth;
};

struct tabulator {
    struct graph *graph;
    struct drift *drifts; // of each original node
    struct node **replaced;
    int changes;
};

// The diagonals of a matrix, from its bottom left corner to its top right one.
struct diagonals {
    const struct dim *count;
    struct node *ends[2]; // the row and the column at which each one starts
    struct table lines;
};

// Two axes of a gather's or a scatter's indices, along whose diagonals no index changes.
struct band {
    int row, column;
    axis_set others; // along which some index varies
};

// The operands that have a node's own axes, or are views of it, start here.
static int first_positional(const struct node *node) {
    return node->op == OP_GATHER;
}

static struct drift drift_of(const struct tabulator *tabulator, const struct node *node) {
    if (node->rank == 0 || node->op == OP_IOTA)
        return (struct drift){.known = true, .shift = node->rank};
    bool is_view = node->op == OP_PERMUTE || node->op == OP_BROADCAST;
    bool is_sum = node->dtype == DTYPE_S64 &&
                  (node->op == OP_ADD || node->op == OP_SUB || node->op == OP_NEG);
    if (!is_view && node_class(node) != CLASS_ELEMENTWISE && node->op != OP_GATHER)
        return (struct drift){0};

    struct drift drift = {.known = true, .bent = !is_view && !is_sum};
    for (int i = first_positional(node); i < node->operand_count; i++) {
        struct drift part = tabulator->drifts[node->operands[i]->id];
        bool negated = node->op == OP_NEG || (node->op == OP_SUB && i == 1);
        drift.known &= part.known && (is_view || is_sum || part.shift == 0);
        drift.bent |= part.bent;
        drift.shift += negated ? -part.shift : part.shift;
        drift.depth = part.depth >= drift.depth ? part.depth + 1 : drift.depth;
    }
    for (int axis = 0; node->op == OP_BROADCAST && axis < node->operands[0]->rank; axis++)
        drift.known &= node->operands[0]->shape[axis] == node->shape[node_axis(node, 1, axis)];
    drift.known &= drift.depth <= MAX_DEPTH && -MAX_SHIFT < drift.shift && drift.shift < MAX_SHIFT;
    return drift.known ? drift : (struct drift){0};
}

static bool is_banded(const struct tabulator *tabulator, const struct node *node) {
    struct drift drift = tabulator->drifts[node->id];
    return node->rank == 2 && drift.known && drift.shift == 0;
}

static struct diagonals diagonals_of(struct graph *graph, const struct dim *rows,
                                     const struct dim *count) {
    struct diagonals diagonals = {.count = count};
    struct node *zero = build_integer(graph, DTYPE_S64, 0);
    struct node *corner = build_dim(graph, dim_offset(graph->context, rows, -1));
    struct node *offset = build_binary(graph, OP_SUB, build_iota(graph, count), corner);
    diagonals.ends[0] = build_binary(graph, OP_MAX, build_unary(graph, OP_NEG, offset), zero);
    diagonals.ends[1] = build_binary(graph, OP_MAX, offset, zero);
    return diagonals;
}

static const struct dim *diagonal_count(struct context *context, const struct dim *rows,
                                        const struct dim *columns) {
    const struct dim *count = dim_offset(context, dim_add(context, rows, columns), -1);
    return dim_max(context, count, dim_constant(context, 0));
}

// The value of `node` where each diagonal starts. Its axes in `columns` count columns, and the
// others rows.
static struct node *line_of(const struct tabulator *tabulator, struct diagonals *diagonals,
                            struct node *node, axis_set columns) {
    struct graph *graph = tabulator->graph;
    struct axis_view view = view_of(node);
    axis_set key[2] = {(axis_set)view.base->id, 0};
    for (int axis = 0; axis < view.rank; axis++) {
        if (view.source[axis] != SPREAD && has_axis(columns, axis))
            key[1] |= axis_bit(view.source[axis]);
    }
    node = view.base;
    if (node->rank == 0)
        return build_broadcast(graph, tabulator->replaced[node->id], &diagonals->count, 1, NULL);
    if (node->op == OP_IOTA)
        return diagonals->ends[key[1]];

    void **line = table_slot(graph->context, &diagonals->lines, key, sizeof key);
    if (!*line) {
        struct node **operands = NEW(graph->context, struct node *, node->operand_count);
        for (int i = 0; i < node->operand_count; i++)
            operands[i] = i < first_positional(node)
                              ? tabulator->replaced[node->operands[i]->id]
                              : line_of(tabulator, diagonals, node->operands[i], key[1]);
        *line = graph_rebuild(graph, node, operands);
    }
    return *line;
}

static axis_set band_axes(const struct band *band) {
    return axis_bit(band->row) | axis_bit(band->column);
}

static bool find_band(const struct tabulator *tabulator, const struct node *node,
                      struct band *band) {
    axis_set pair = 0, varying = 0;
    for (int i = 1; i < node->operand_count; i++) {
        struct node *base = view_of(node->operands[i]).base;
        varying |= varying_axes(node->operands[i]);
        if (is_banded(tabulator, base) && tabulator->drifts[base->id].bent)
            pair = varying_axes(node->operands[i]);
    }
    if (__builtin_popcount(pair) != 2)
        return false;
    for (int i = 1; i < node->operand_count; i++) {
        axis_set axes = varying_axes(node->operands[i]);
        if ((axes & pair) &&
            (axes != pair || !is_banded(tabulator, view_of(node->operands[i]).base)))
            return false;
    }
    *band = (struct band){__builtin_ctz(pair), __builtin_ctz(pair & (pair - 1)), varying & ~pair};
    return true;
}

// Each element's place in the table of diagonals, which has the band's other axes first.
static void build_places(struct graph *graph, const struct node *like, const struct band *band,
                         struct node **places) {
    for (int axis = 0; axis < like->rank; axis++) {
        if (has_axis(band->others, axis))
            *places++ = build_positions(graph, like->shape, like->rank, axis);
    }
    const struct dim *matrix[] = {like->shape[band->row], like->shape[band->column]};
    struct node *distance = build_binary(graph, OP_SUB, build_positions(graph, matrix, 2, 1),
                                         build_positions(graph, matrix, 2, 0));
    struct node *corner = build_dim(graph, dim_offset(graph->context, matrix[0], -1));
    struct node *diagonal = build_binary(graph, OP_ADD, distance, corner);
    *places = build_widened(graph, diagonal, band_axes(band), like);
}

// The operands of `node` with its indices given for each entry of the table, which has `shape`.
static struct node **narrow_operands(const struct tabulator *tabulator, const struct node *node,
                                     const struct band *band, const struct dim *const *shape,
                                     int rank) {
    struct graph *graph = tabulator->graph;
    struct diagonals diagonals =
        diagonals_of(graph, node->operands[1]->shape[band->row], shape[rank - 1]);
    int leading[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        leading[axis] = axis;
    struct node **operands = NEW(graph->context, struct node *, node->operand_count);
    operands[0] = tabulator->replaced[node->operands[0]->id];
    for (int i = 1; i < node->operand_count; i++) {
        struct node *index = node->operands[i];
        bool along = (varying_axes(index) & band_axes(band)) != 0;
        struct node *narrow =
            along ? line_of(tabulator, &diagonals, index, axis_bit(band->column))
                  : build_narrowed(graph, tabulator->replaced[index->id], band->others);
        operands[i] = build_broadcast(graph, narrow, shape, rank, along ? NULL : leading);
    }
    return operands;
}

static struct node *tabulate(const struct tabulator *tabulator, const struct node *node,
                             const struct band *band) {
    struct graph *graph = tabulator->graph;
    const struct node *like = node->operands[1];
    const struct dim *shape[MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < like->rank; axis++) {
        if (has_axis(band->others, axis))
            shape[rank++] = like->shape[axis];
    }
    shape[rank++] =
        diagonal_count(graph->context, like->shape[band->row], like->shape[band->column]);

    struct node **narrow = narrow_operands(tabulator, node, band, shape, rank);
    struct node *wide[MAX_RANK + 1];
    build_places(graph, like, band, wide + 1);
    if (node->op == OP_GATHER) {
        wide[0] = graph_rebuild(graph, node, narrow);
        return graph_node(graph, OP_GATHER, wide, rank + 1, node->attributes);
    }
    const struct attribute *table[OP_MAX_ATTRIBUTES] = {
        attribute_dims(graph->context, shape, rank)};
    wide[0] = narrow[0];
    narrow[0] = graph_node(graph, OP_SCATTER_ADD, wide, rank + 1, table);
    return graph_rebuild(graph, node, narrow);
}

// The largest or smallest of a whole matrix, as in a check that the buckets are in range.
static struct node *extreme_of_diagonals(const struct tabulator *tabulator,
                                         const struct node *node) {
    struct graph *graph = tabulator->graph;
    struct node *matrix = node->operands[0];
    enum op op = reduce_op(node);
    if (node->rank > 0 || (op != OP_MIN && op != OP_MAX) || !is_banded(tabulator, matrix))
        return NULL;
    const struct dim *count = diagonal_count(graph->context, matrix->shape[0], matrix->shape[1]);
    count = dim_min(graph->context, count, node_elements(graph->context, matrix));
    struct diagonals diagonals = diagonals_of(graph, matrix->shape[0], count);
    return build_reduce(graph, op, line_of(tabulator, &diagonals, matrix, axis_bit(1)),
                        axis_bit(0));
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *data) {
    (void)graph;
    struct tabulator *tabulator = data;
    tabulator->drifts[original->id] = drift_of(tabulator, original);
    struct node *result = NULL;
    struct band band;
    bool indexes = original->op == OP_GATHER || original->op == OP_SCATTER_ADD;
    if (indexes && find_band(tabulator, original, &band))
        result = tabulate(tabulator, original, &band);
    else if (original->op == OP_REDUCE)
        result = extreme_of_diagonals(tabulator, original);
    tabulator->changes += result != NULL;
    return tabulator->replaced[original->id] = result ? result : rebuilt;
}

int tabulate_diagonals(struct graph *graph) {
    struct tabulator tabulator = {graph, NEW(graph->context, struct drift, graph->node_count),
                                  NEW(graph->context, struct node *, graph->node_count), 0};
    graph_transform(graph, visit, &tabulator);
    return tabulator.changes;
}
