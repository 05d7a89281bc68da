// Maps: each way to reach memory, with each size of element, over whole vectors and tails.
#include "tests/support/tile_rig.h"

#include <stdarg.h>

#include <cmocka.h>

static const enum dtype sizes[] = {DTYPE_F32, DTYPE_S64, DTYPE_BF16, DTYPE_BOOL, DTYPE_S4};

enum {
    ROW_STRIDE = 1001,
    FAR = 200
};

static const struct expr *at(struct rig *rig, int64_t first, int64_t stride) {
    return rig_step(rig, rig_step(rig, rig_integer(rig, first), rig->row, ROW_STRIDE), rig->column,
                    stride);
}

static const struct expr *over(struct rig *rig, const struct expr *index, int64_t divisor) {
    return index_quotient(rig->pool, index, dim_constant(&rig->context, divisor));
}

static const struct expr *less(struct rig *rig, const struct expr *a, const struct expr *b) {
    return expr_binary(rig->pool, OP_LT, a, b);
}

enum pattern {
    CONTIGUOUS,
    REVERSED,
    ALTERNATE,
    STRIDED,
    SYMBOLIC_STRIDE,
    FLATTENED,
    DISTINCT_PATTERNS, // the others may meet at an element
    BY_ROW = DISTINCT_PATTERNS,
    GROUPED,
    BY_DATA,
    PATTERN_COUNT,
};

static const struct expr *index_for(struct rig *rig, enum pattern pattern) {
    switch (pattern) {
    case CONTIGUOUS:
        return at(rig, 0, 1);
    case REVERSED:
        return at(rig, FAR, -1);
    case ALTERNATE:
        return at(rig, 1, 2);
    case STRIDED:
        return at(rig, 0, 5);
    case SYMBOLIC_STRIDE:
        return index_step(rig->pool, at(rig, 0, 0), rig->column, rig->k->dim);
    case FLATTENED:
        return rig_step(rig, at(rig, 0, 1), index_quotient(rig->pool, rig->column, rig->k->dim), 3);
    case BY_ROW:
        return at(rig, 0, 0);
    case GROUPED:
        return index_add(rig->pool, at(rig, 0, 0), over(rig, rig->column, 32));
    default:
        return index_add(
            rig->pool, at(rig, 1, 0),
            expr_cast(rig->pool, rig_input(rig, DTYPE_S32, FILL_INDEX, NULL), DTYPE_S64));
    }
}

enum {
    GUARD_KINDS = 3
};

static const struct expr *guard_for(struct rig *rig, int kind) {
    if (kind == 0)
        return NULL;
    if (kind == 1)
        return less(rig, rig_integer(rig, 0), rig->row);
    // Closed at both ends, and now and then between.
    const struct expr *inside =
        expr_binary(rig->pool, OP_AND, less(rig, rig_integer(rig, 2), rig->column),
                    less(rig, rig->column, rig_integer(rig, 100)));
    const struct expr *data = rig_input(rig, DTYPE_S32, FILL_INDEX, NULL);
    return expr_binary(rig->pool, OP_AND, inside,
                       less(rig, data, expr_real(rig->pool, DTYPE_S32, 34)));
}

static void check_with_divisors(struct rig *rig) {
    rig_check_widths(rig, 21);
    rig_check(rig, 2, 77, 3);
    rig_check(rig, 2, 77, 1);
}

static void check_loads(struct rig *rig, int variant) {
    enum dtype dtype = sizes[variant / GUARD_KINDS];
    const struct expr *guard = guard_for(rig, variant % GUARD_KINDS);
    struct map *map = rig_map(rig);
    for (enum pattern pattern = 0; pattern < PATTERN_COUNT; pattern++) {
        const struct expr *load = expr_load(rig->pool, dtype, rig_argument(rig, dtype, FILL_ANY),
                                            index_for(rig, pattern), guard);
        rig_output(rig, map, expr_cast(rig->pool, load, dtype == DTYPE_S64 ? dtype : DTYPE_F32));
    }
    check_with_divisors(rig);
}

static void test_loads(void **state) {
    (void)state;
    rig_for_targets(COUNT_OF(sizes) * GUARD_KINDS, check_loads);
}

static struct store *add_store(struct rig *rig, struct map *map, const struct expr *index,
                               const struct expr *value, const struct expr *guard) {
    const struct buffer *buffer = rig_argument(rig, value->dtype, FILL_SMALL);
    rig->arguments[buffer->argument].either_zero = true;
    PUSH(&rig->context, map->stores, (struct store){buffer, index, value, guard});
    return &map->stores.items[map->stores.count - 1];
}

static struct store *add_combining(struct rig *rig, struct map *map, enum op op,
                                   const struct expr *index, const struct expr *value,
                                   const struct expr *guard) {
    struct store *store = add_store(rig, map, index, value, guard);
    store->combines = true;
    store->combine = op;
    return store;
}

static void check_stores(struct rig *rig, int variant) {
    const struct expr *value = rig_input(rig, sizes[variant / GUARD_KINDS], FILL_ANY, NULL);
    const struct expr *guard = guard_for(rig, variant % GUARD_KINDS);
    struct map *map = rig_map(rig);
    for (enum pattern pattern = 0; pattern < DISTINCT_PATTERNS; pattern++)
        add_store(rig, map, index_for(rig, pattern), value, guard);
    add_store(rig, map, rig_step(rig, rig->column, rig->row, FAR), value, guard);
    check_with_divisors(rig);
}

static void test_stores(void **state) {
    (void)state;
    rig_for_targets(COUNT_OF(sizes) * GUARD_KINDS, check_stores);
}

static void check_combining(struct rig *rig, int variant) {
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_S64, DTYPE_BOOL};
    enum dtype dtype = dtypes[variant / GUARD_KINDS];
    enum op op = dtype == DTYPE_BOOL ? OP_MAX : OP_ADD;
    const struct expr *value = rig_input(rig, dtype, FILL_SMALL, NULL);
    if (dtype == DTYPE_F32)
        value = expr_binary(rig->pool, OP_MUL, value, rig_input(rig, dtype, FILL_SMALL, rig->row));
    const struct expr *guard = guard_for(rig, variant % GUARD_KINDS);
    struct map *map = rig_map(rig);
    for (enum pattern pattern = 0; pattern < PATTERN_COUNT; pattern++)
        add_combining(rig, map, op, index_for(rig, pattern), value, guard);
    add_combining(rig, map, op, rig_integer(rig, 0), value, guard);
    if (op == OP_ADD) {
        struct store *store = add_combining(rig, map, op, index_for(rig, BY_ROW), value, guard);
        store->spreads = rig->arguments[store->buffer->argument].is_spread = true;
    }
    check_with_divisors(rig);
}

static void test_combining(void **state) {
    (void)state;
    rig_for_targets(3 * GUARD_KINDS, check_combining);
}

static void check_reducers(struct rig *rig, int variant) {
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_F64, DTYPE_S32, DTYPE_U64, DTYPE_BOOL};
    enum dtype dtype = dtypes[variant];
    const struct expr *value = rig_input(rig, dtype, FILL_ANY, NULL);
    struct map *map = rig_map(rig);
    add_combining(rig, map, OP_MAX, rig->row, value, NULL);
    for (int i = 0; i < 3 + (variant % 2); i++)
        add_combining(rig, map, OP_MIN, rig->row, rig_input(rig, dtype, FILL_ANY, NULL), NULL);
    if (dtype != DTYPE_BOOL) {
        add_combining(rig, map, OP_MUL, rig->row, rig_input(rig, dtype, FILL_SMALL, NULL), NULL);
        add_combining(rig, map, OP_ADD, rig->row, expr_real(rig->pool, dtype, 1), NULL);
    }
    rig_check_widths(rig, 0);
}

static void test_reducers(void **state) {
    (void)state;
    rig_for_targets(5, check_reducers);
}

// Constant and blocked counts, unrolled or not, with totals by row, by column and overall.
static void check_spans(struct rig *rig, int variant) {
    static const struct {
        int begin, count, unroll;
    } spans[] = {{0, 1, 0},   {3, 2, 0},   {0, 32, 0},   {64, 64, 4}, {5, 37, 8},
                 {0, 130, 3}, {32, 96, 2}, {16, -48, 2}, {7, -3, 0},  {0, -1, 0}};
    struct map *map = rig_map(rig);
    const struct expr *count = rig_integer(rig, spans[variant].count);
    if (spans[variant].count < 0)
        count = expr_binary(rig->pool, OP_MIN, rig_integer(rig, -spans[variant].count), rig->k);
    map->columns = (struct span){rig->column, rig_integer(rig, spans[variant].begin), count};
    map->rows.begin = rig_integer(rig, 1);
    map->unroll = spans[variant].unroll;
    map->prefetch_rows = variant % 2;
    map->prefetches_pages = variant % 4 == 2;

    const struct expr *code = rig_input(rig, DTYPE_U4, FILL_ANY, NULL);
    const struct expr *zero = rig_input(rig, DTYPE_U4, FILL_ANY, over(rig, rig->column, 64));
    const struct expr *scale = rig_input(rig, DTYPE_F16, FILL_SMALL, index_for(rig, GROUPED));
    const struct expr *value = expr_binary(rig->pool, OP_SUB, expr_cast(rig->pool, code, DTYPE_F32),
                                           expr_cast(rig->pool, zero, DTYPE_F32));
    value = expr_binary(rig->pool, OP_MUL, value, expr_cast(rig->pool, scale, DTYPE_F32));
    const struct expr *within =
        index_remainder(rig->pool, rig->column, dim_constant(&rig->context, 32));
    value = expr_binary(rig->pool, OP_MUL, value, rig_input(rig, DTYPE_F32, FILL_SMALL, within));
    add_combining(rig, map, OP_ADD, rig->row, value, NULL);
    add_combining(rig, map, OP_ADD, rig->column, value, NULL);
    add_combining(rig, map, OP_MAX, rig_integer(rig, 0), value, NULL);
    for (int k = 0; k < 50; k += 1 + (k / 4))
        rig_check(rig, k % 4, FAR + k, k);
}

static void test_spans(void **state) {
    (void)state;
    rig_for_targets(10, check_spans);
}

static void check_indices_as_values(struct rig *rig, int variant) {
    struct expr_pool *pool = rig->pool;
    struct map *map = rig_map(rig);
    map->unroll = 1 + variant;
    const struct expr *ahead = index_add(pool, rig->row, rig->k);
    const struct expr *distance = index_sub(pool, rig->column, ahead);
    const struct expr *data = rig_input(rig, DTYPE_S64, FILL_ANY, rig->row);
    for (enum op op = OP_EQ; op <= OP_LE; op++) {
        rig_output(rig, map, expr_binary(pool, op, rig->column, ahead));
        rig_output(rig, map, expr_binary(pool, op, index_sub(pool, rig->n, rig->column), distance));
    }
    rig_output(rig, map, less(rig, index_add(pool, data, rig->column), data));
    rig_output(rig, map, expr_cast(pool, distance, DTYPE_F32));
    rig_output(rig, map, expr_cast(pool, distance, DTYPE_S32));
    rig_output(rig, map, over(rig, distance, 3));
    rig_output(rig, map, over(rig, rig_step(rig, ahead, rig->column, -2), 7));
    rig_output(rig, map, index_quotient(pool, distance, dim_offset(&rig->context, rig->n->dim, 1)));
    rig_check_widths(rig, 9);
    rig_check(rig, 2, 40, (INT64_C(1) << 32) + 5);
}

static void test_indices_as_values(void **state) {
    (void)state;
    rig_for_targets(2, check_indices_as_values);
}

static void check_philox(struct rig *rig, int variant) {
    struct map *map = rig_map(rig);
    map->unroll = 2 - variant;
    const struct expr *start = variant
                                   ? index_step(rig->pool, rig->k, rig->row, rig->n->dim)
                                   : rig_step(rig, rig_integer(rig, UINT32_MAX - 19), rig->row, 4);
    const struct expr *operands[] = {rig_input(rig, DTYPE_S64, FILL_ANY, rig_integer(rig, 0)),
                                     rig_input(rig, DTYPE_S64, FILL_ANY, rig->row),
                                     index_add(rig->pool, start, rig->column)};
    rig_output(rig, map, expr_apply(rig->pool, OP_PHILOX, operands));
    rig_check_widths(rig, UINT32_MAX - 50);
}

static void test_philox(void **state) {
    (void)state;
    rig_for_targets(2, check_philox);
}

static void check_interleaving(struct rig *rig, int variant) {
    static const enum dtype dtypes[] = {DTYPE_S8, DTYPE_BF16, DTYPE_F32};
    int group = variant == 0 ? 4 : 2;
    struct map *map = rig_map(rig);
    const struct buffer *buffer = rig_argument(rig, dtypes[variant], FILL_ANY);
    for (int i = 0; i < group; i++) {
        const struct expr *index = index_add(rig->pool, at(rig, i, group), rig->k);
        PUSH(&rig->context, map->stores,
             (struct store){buffer, index, rig_input(rig, dtypes[variant], FILL_ANY, NULL)});
    }
    rig_check_widths(rig, 3);
}

static void test_interleaving(void **state) {
    (void)state;
    rig_for_targets(3, check_interleaving);
}

// A load sees what earlier rows and statements stored, however invariant its index.
static void check_order(struct rig *rig, int variant) {
    struct expr_pool *pool = rig->pool;
    const struct expr *zero = rig_integer(rig, 0), *width = rig_integer(rig, variant ? 1 : 4);
    const struct buffer *buffer = rig_argument(rig, DTYPE_S32, FILL_SMALL);
    const struct expr *own = variant ? zero : rig->column;
    const struct expr *old = expr_load(pool, DTYPE_S32, buffer, own, NULL);
    const struct expr *tripled = expr_binary(pool, OP_MUL, old, expr_real(pool, DTYPE_S32, 3));
    const struct expr *next =
        expr_binary(pool, OP_ADD, tripled, rig_input(rig, DTYPE_S32, FILL_ANY, rig->row));
    for (int i = 0; i < 2; i++) {
        struct map *map = rig_map(rig);
        map->columns.count = width;
        PUSH(&rig->context, map->stores, (struct store){buffer, own, next});
        rig_output(rig, map, old);
    }

    statement_list *body = &rig->kernel.phases.items[0]->body;
    struct statement choice = {.kind = STATEMENT_IF};
    choice.condition =
        less(rig, expr_load(pool, DTYPE_S32, buffer, zero, NULL), expr_real(pool, DTYPE_S32, 0));
    PUSH(&rig->context, choice.body, body->items[0]);
    PUSH(&rig->context, choice.otherwise, body->items[1]);
    struct statement loop = {.kind = STATEMENT_LOOP,
                             .loop = {expr_variable(pool, "turn", rig->k->dim), zero, rig->k}};
    PUSH(&rig->context, loop.body, &choice);
    *body = (statement_list){0};
    rig_statement(rig, loop);
    for (int k = 0; k < 9; k++)
        rig_check(rig, k % 4, 4, k);
}

static void test_order(void **state) {
    (void)state;
    rig_for_targets(2, check_order);
}

static void check_zero_divisor(struct rig *rig, int variant) {
    (void)variant;
    struct map *map = rig_map(rig);
    const struct expr *index =
        index_quotient(rig->pool, index_add(rig->pool, rig->m, rig->column), rig->k->dim);
    const struct expr *guard = less(rig, rig_integer(rig, 0), rig->k);
    rig_output(
        rig, map,
        expr_load(rig->pool, DTYPE_F32, rig_argument(rig, DTYPE_F32, FILL_ANY), index, guard));
    rig_check_widths(rig, 0);
}

static void test_zero_divisor(void **state) {
    (void)state;
    rig_for_targets(1, check_zero_divisor);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_loads),     cmocka_unit_test(test_stores),
        cmocka_unit_test(test_combining), cmocka_unit_test(test_reducers),
        cmocka_unit_test(test_spans),     cmocka_unit_test(test_indices_as_values),
        cmocka_unit_test(test_philox),    cmocka_unit_test(test_interleaving),
        cmocka_unit_test(test_order),     cmocka_unit_test(test_zero_divisor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
