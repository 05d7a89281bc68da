// The error of the inline f32 functions, over all exponents and both signs.
//
// GRADFUSE_TEST_STRIDE sets the distance between the bit patterns tried; 1 tries them all.
#include "tests/support/choices.h"
#include "tests/support/tile_rig.h"

#include <stdarg.h>

#include <cmocka.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH = 4096,
    USUAL_STRIDE = 16411
};

static const struct function {
    enum op op;
    double (*exact)(double);
    double ulps;
    bool flushes;
} functions[] = {
    {OP_EXP, exp, 1.5},  {OP_EXP, exp, 5, true}, {OP_LOG, log, 1},
    {OP_TANH, tanh, 3},  {OP_ERF, erf, 3},       {OP_SIN, sin, 0.52},
    {OP_COS, cos, 0.52}, {OP_LOG2, log2, 0.51},  {OP_LOG10, log10, 0.51},
};

static double error_in_ulps(float got, double exact) {
    float nearest = (float)exact;
    if (!isfinite(got) || !isfinite(nearest) || exact == 0)
        return (isnan(got) && isnan(exact)) ||
                       (got == nearest && !signbit(got) == !signbit(nearest))
                   ? 0
                   : INFINITY;
    return fabs(got - exact) / ldexp(1, ilogb(fmax(fabs(exact), 0x1p-126)) - 23);
}

static float float_of(uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    float x = 0;
    memcpy(&x, &word, sizeof x);
    return x;
}

static uint64_t stride(void) {
    const char *text = getenv("GRADFUSE_TEST_STRIDE");
    return text ? strtoull(text, NULL, 10) : USUAL_STRIDE;
}

static void build(struct rig *rig, enum op op) {
    const struct expr *operands[2];
    struct map *map = rig_map(rig);
    for (int i = 0; i < op_table[op].operand_count; i++)
        operands[i] = rig_input(rig, DTYPE_F32, FILL_ANY, NULL);
    rig_output(rig, map, expr_apply(rig->pool, op, operands));
}

static void report(const struct rig *rig, enum op op, double worst, float where, double limit) {
    if (worst > limit || stride() != USUAL_STRIDE)
        print_message("%s %s%s: %.3f ulps at %.9g\n", rig->target.name, op_table[op].name,
                      rig->kernel.flushes_denormals ? " (flushing)" : "", worst, where);
    assert_true(worst <= limit);
}

static void check_function(struct rig *rig, int variant) {
    static const float edges[] = {0,           -0.0F,    INFINITY, -INFINITY, 1,       88.7228317F,
                                  88.7228394F, -103.97F, -87.33F,  0x1p-149F, 0x1p24F, 3.14159274F};
    const struct function *function = &functions[variant];
    rig->kernel.flushes_denormals = rig->kernel.approximates_exp = function->flushes;
    build(rig, function->op);
    float x[BATCH], y[BATCH], where = 0;
    double worst = 0;
    for (uint64_t bits = 0, step = stride(); bits <= UINT32_MAX;) {
        for (int i = 0; i < BATCH; i++)
            x[i] = i < COUNT_OF(edges) ? edges[i] : float_of(bits += step);
        rig_run(rig, (void *[]){x, y}, 1, BATCH, 0);
        for (int i = 0; i < BATCH; i++) {
            double exact = function->exact(x[i]);
            bool is_flushed = function->flushes && exact < 0x1p-125 && y[i] == 0;
            double error = is_flushed ? 0 : error_in_ulps(y[i], exact);
            where = error > worst ? x[i] : where;
            worst = fmax(worst, error);
        }
    }
    report(rig, function->op, worst, where, function->ulps);
}

static void test_functions(void **state) {
    (void)state;
    rig_for_targets(COUNT_OF(functions), check_function);
}

// Exponents are chosen so that results cover the whole range, and a little beyond.
static void check_pow(struct rig *rig, int variant) {
    static const float edges[] = {0,  -0.0F, 1,     -1,      2,        -2,        3,
                                  -3, 0.5F,  -0.5F, 0x1p24F, INFINITY, -INFINITY, NAN};
    enum {
        EDGES = COUNT_OF(edges)
    };
    build(rig, OP_POW);
    float x[BATCH], y[BATCH], z[BATCH], where = 0;
    double worst = 0;
    uint64_t random = (uint64_t)variant;
    for (uint64_t batch = 0; batch <= UINT32_MAX / stride() / BATCH / 4; batch++) {
        for (int i = 0; i < BATCH; i++) {
            x[i] =
                float_of(i % 2 ? random_bits(&random) : 0x3f000000 + (random_bits(&random) >> 40));
            y[i] = ((float)(random_bits(&random) % 30000) / 100 - 160) / log2f(fabsf(x[i]));
            y[i] = x[i] < 0 ? roundf(y[i]) : y[i];
        }
        for (int i = 0; i < EDGES * EDGES; i++) {
            x[i] = edges[i / EDGES];
            y[i] = edges[i % EDGES];
        }
        rig_run(rig, (void *[]){x, y, z}, 1, BATCH, 0);
        for (int i = 0; i < BATCH; i++) {
            double error = error_in_ulps(z[i], pow((double)x[i], (double)y[i]));
            where = error > worst ? x[i] : where;
            worst = fmax(worst, error);
        }
    }
    report(rig, OP_POW, worst, where, 0.52);
}

static void test_pow(void **state) {
    (void)state;
    rig_for_targets(1, check_pow);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_functions),
                                       cmocka_unit_test(test_pow)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
