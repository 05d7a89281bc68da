// Dims and index arithmetic simplify. Whatever they come to must equal plain integer arithmetic.
#include "codegen/index.h"
#include "codegen/range.h"

#include <stdarg.h>

#include <cmocka.h>

enum {
    SYMBOLS = 2,
    VARIABLES = 3,
    STEPS = 12,
    TRIALS = 3000
};

struct world {
    struct context context;
    struct expr_pool pool;
    uint64_t random;
    int64_t symbols[SYMBOLS], values[VARIABLES];
    const struct expr *variables[VARIABLES];
};

static int64_t below(struct world *world, int64_t bound) {
    world->random = (world->random * 6364136223846793005U) + 1442695040888963407U;
    return (int64_t)(world->random >> 33) % bound;
}

static int64_t floor_divide(int64_t a, int64_t b) {
    return (a / b) - (a % b < 0);
}

static int64_t value_of_dim(const struct world *world, const struct dim *dim) {
    int64_t value = 0;
    assert_true(dim_evaluate(dim, world->symbols, &value));
    return value;
}

static int64_t value_of(const struct world *world, const struct expr *expr) {
    for (int i = 0; i < VARIABLES; i++)
        if (expr == world->variables[i])
            return world->values[i];
    int64_t value = value_of_dim(world, expr->dim);
    if (expr->kind == EXPR_QUOTIENT)
        return floor_divide(value_of(world, expr->operands[0]), value);
    for (int i = 0; i < expr->operand_count; i++)
        value += value_of(world, expr->operands[i]) * value_of_dim(world, expr->coefficients[i]);
    return value;
}

static const struct dim *positive_dim(struct world *world) {
    struct context *context = &world->context;
    const struct dim *constant = dim_constant(context, 1 + below(world, 6));
    if (below(world, 2))
        return constant;
    const struct dim *symbol = dim_symbol(context, (int)below(world, SYMBOLS));
    return dim_mul(context, constant, dim_offset(context, symbol, below(world, 3) == 0));
}

static void begin_world(struct world *world, int seed) {
    *world = (struct world){.random = (uint64_t)seed};
    world->pool.context = &world->context;
    for (int i = 0; i < SYMBOLS; i++)
        world->symbols[i] = 1 + below(world, 5);
}

static void check_range(struct world *world, const struct expr *index, int64_t value) {
    struct range range = index_range(&world->context, index);
    assert_true(!range.low || value_of_dim(world, range.low) <= value);
    assert_true(!range.high || value <= value_of_dim(world, range.high));
    assert_true(!index_is_multiple(index, 4) || value % 4 == 0);
}

static void indices_keep_their_values(void **state) {
    (void)state;
    for (int seed = 0; seed < TRIALS; seed++) {
        struct world world;
        begin_world(&world, seed);
        const struct expr *indices[VARIABLES + STEPS];
        int64_t expected[VARIABLES + STEPS];
        for (int i = 0; i < VARIABLES; i++) {
            const struct dim *extent = positive_dim(&world);
            indices[i] = world.variables[i] = expr_variable(&world.pool, "v", extent);
            expected[i] = world.values[i] = below(&world, value_of_dim(&world, extent));
        }
        for (int i = VARIABLES; i < VARIABLES + STEPS; i++) {
            int64_t a = below(&world, i), b = below(&world, i), kind = below(&world, 4);
            const struct dim *dim = positive_dim(&world);
            int64_t size = value_of_dim(&world, dim), quotient = floor_divide(expected[a], size);
            const struct expr *choices[] = {
                index_step(&world.pool, indices[a], indices[b], dim),
                index_sub(&world.pool, indices[a], index_dim(&world.pool, dim)),
                index_quotient(&world.pool, indices[a], dim),
                index_remainder(&world.pool, indices[a], dim)};
            int64_t values[] = {expected[a] + (expected[b] * size), expected[a] - size, quotient,
                                expected[a] - (quotient * size)};
            indices[i] = choices[kind];
            expected[i] = values[kind];
            assert_int_equal(value_of(&world, indices[i]), expected[i]);
            check_range(&world, indices[i], expected[i]);
        }
        assert_false(failed(&world.context));
        context_release(&world.context);
    }
}

static void dims_keep_their_values(void **state) {
    (void)state;
    for (int seed = 0; seed < TRIALS; seed++) {
        struct world world;
        begin_world(&world, seed);
        struct context *context = &world.context;
        const struct dim *dim = positive_dim(&world);
        for (int step = 0; step < 5; step++) {
            const struct dim *other = positive_dim(&world);
            int64_t a = value_of_dim(&world, dim), b = value_of_dim(&world, other);
            const struct dim *choices[] = {
                dim_sub(context, dim, other),       dim_mul(context, dim, other),
                dim_floor_div(context, dim, other), dim_ceil_div(context, dim, other),
                dim_min(context, dim, other),       dim_max(context, dim, other)};
            int64_t values[] = {
                a - b,         a * b,        floor_divide(a, b), -floor_divide(-a, b),
                a < b ? a : b, a > b ? a : b};
            int64_t kind = below(&world, COUNT_OF(values));
            dim = choices[kind];
            assert_int_equal(value_of_dim(&world, dim), values[kind]);
            assert_true(!dim_is_nonnegative(dim) || values[kind] >= 0);
        }
        context_release(context);
    }
}

static void a_reshape_and_its_inverse_cancel(void **state) {
    (void)state;
    struct world world;
    begin_world(&world, 0);
    struct context *context = &world.context;
    const struct dim *shape[] = {dim_symbol(context, 0), dim_symbol(context, 1),
                                 dim_constant(context, 64)};
    const struct expr *indices[3], *again[3];
    for (int i = 0; i < 3; i++)
        indices[i] = expr_variable(&world.pool, "v", shape[i]);
    index_unflatten(&world.pool, index_flatten(&world.pool, indices, shape, 3), shape, 3, again);
    assert_memory_equal(indices, again, sizeof indices);

    const struct expr *flat = expr_variable(&world.pool, "flat", dim_product(context, shape, 3));
    index_unflatten(&world.pool, flat, shape, 3, indices);
    assert_ptr_equal(index_flatten(&world.pool, indices, shape, 3), flat);
    context_release(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(indices_keep_their_values),
        cmocka_unit_test(dims_keep_their_values),
        cmocka_unit_test(a_reshape_and_its_inverse_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
