// Matrix products and transposes.
#include "tests/support/tile_rig.h"

#include <stdarg.h>

#include <cmocka.h>
#include <string.h>

enum {
    MAX_DEPTH = 9
};

static struct matrix matrix_of(struct rig *rig, enum dtype dtype, int64_t row_stride,
                               int64_t column_stride) {
    bool wraps = dtype_is(dtype, FAMILY_INTEGER);
    const struct buffer *buffer = rig_argument(rig, dtype, wraps ? FILL_ANY : FILL_SMALL);
    rig->arguments[buffer->argument].either_zero = true;
    return (struct matrix){buffer, rig_integer(rig, 3), dim_constant(&rig->context, row_stride),
                           dim_constant(&rig->context, column_stride)};
}

// m x n with a depth of k. It accumulates unless the depth is 4.
static struct mma *add_mma(struct rig *rig, const struct instruction *instruction) {
    struct register_tile tile = tile_for(&rig->target, instruction);
    int64_t width = tile_width(tile);
    struct mma mma = {.tile = tile,
                      .b.panel_stride = dim_constant(&rig->context, (width + 1) * MAX_DEPTH),
                      .rows = rig->m,
                      .columns = rig->n,
                      .depth = rig->k,
                      .accumulate = expr_binary(rig->pool, OP_NE, rig->k, rig_integer(rig, 4)),
                      .all_rows = rig->m->dim,
                      .all_columns = rig->n->dim};
    mma.a = matrix_of(rig, instruction->left, 2, 41);
    mma.b.matrix = matrix_of(rig, instruction->right, width + 1, 1);
    mma.c = matrix_of(rig, instruction->sum, 151, 1);
    return &rig_statement(rig, (struct statement){.kind = STATEMENT_MMA, .mma = mma})->mma;
}

static void check_sizes(struct rig *rig) {
    for (int n = 0; n <= 130; n += n < 10 ? 1 : 5)
        rig_check(rig, (n * 7 / 5) % 19, n, n % 6);
    rig_check(rig, 13, 64, MAX_DEPTH);
}

static const struct instruction *plain(const struct rig *rig, enum dtype dtype) {
    return best_instruction(&rig->target, dtype, dtype);
}

static void test_instructions(void **state) {
    (void)state;
    for (int i = 0; target_name(i); i++) {
        for (int j = 0; instruction_at(j); j++) {
            const struct instruction *instruction = instruction_at(j);
            struct rig *rig = rig_open(target_name(i), true);
            if (instruction_runs_on(instruction, &rig->target) &&
                instruction->form != FORM_BYTE_PAIRS) {
                add_mma(rig, instruction);
                check_sizes(rig);
            }
            rig_close(rig);
        }
    }
}

// Arm takes several steps at once where they lie together in A.
static void test_left_rows(void **state) {
    (void)state;
    for (int i = 0; instruction_at(i); i++) {
        for (int rows = 1; rows <= MAX_TILE_ROWS; rows++) {
            struct rig *rig = rig_open("neon-i8mm", true);
            const struct instruction *instruction = instruction_at(i);
            if (instruction_runs_on(instruction, &rig->target) && instruction->form == FORM_DOT) {
                struct mma *mma = add_mma(rig, instruction);
                mma->tile.rows = rows;
                mma->a.row_stride = dim_constant(&rig->context, MAX_DEPTH + 2);
                mma->a.column_stride = dim_constant(&rig->context, 1);
                for (int k = 0; k <= MAX_DEPTH; k++)
                    rig_check(rig, 1 + (k * 7 % 18), 3 + (k * 5), k);
            }
            rig_close(rig);
        }
    }
}

static void check_ragged(struct rig *rig, int variant) {
    add_mma(rig, plain(rig, variant ? DTYPE_S32 : DTYPE_F32))->is_ragged = true;
    check_sizes(rig);
}

static void test_ragged_columns(void **state) {
    (void)state;
    rig_for_targets(2, check_ragged);
}

// Hints choose edge tiles, but any size must work. So must constant sizes.
static void check_hints(struct rig *rig, int variant) {
    static const int extents[][2] = {{1, 16}, {8, 96}, {17, 44}, {12, 128}, {7, 125}};
    const int *extent = extents[variant / 4];
    struct mma *mma = add_mma(rig, plain(rig, DTYPE_F32));
    mma->is_ragged = mma->prefetches_b = variant & 2;
    // Most of this one is outside its buffer, which a prefetch must not mind.
    if (variant % 3)
        for (int i = 0; i <= variant % MAX_UPCOMING; i++)
            mma->upcoming[i] =
                (struct upcoming){matrix_of(rig, DTYPE_U8, 1 << 20, 1), 1 << ((variant + i) % 4)};
    mma->all_rows = dim_constant(&rig->context, extent[0]);
    mma->all_columns = dim_constant(&rig->context, extent[1]);
    if (variant % 2) {
        mma->rows = rig_integer(rig, extent[0]);
        mma->columns = rig_integer(rig, extent[1]);
    } else {
        check_sizes(rig);
    }
    rig_check(rig, extent[0], extent[1], 4);
    rig_check(rig, extent[0], extent[1], 5);
}

static void test_hints(void **state) {
    (void)state;
    rig_for_targets(20, check_hints);
}

static void check_transposes(struct rig *rig, int variant) {
    enum dtype dtype = variant ? DTYPE_U64 : DTYPE_U32;
    struct transpose move = {.rows = rig->m, .columns = rig->n, .element_bytes = variant ? 8 : 4};
    move.from = matrix_of(rig, dtype, 67, 1);
    move.to = matrix_of(rig, dtype, 53, 1);
    rig_statement(rig, (struct statement){.kind = STATEMENT_TRANSPOSE, .transpose = move});
    for (int m = 0; m < 50; m += 1 + (m / 8))
        for (int n = 0; n < 66; n += 1 + (n / 4))
            rig_check(rig, m, n, 0);
}

static void check_short_transposes(struct rig *rig, int variant) {
    enum dtype dtype = variant % 2 ? DTYPE_U64 : DTYPE_U32;
    int rows = 1 + (variant / 2 * 3);
    struct transpose move = {matrix_of(rig, dtype, 67, 1), matrix_of(rig, dtype, 53, 1),
                             rig_integer(rig, rows), rig->n, variant % 2 ? 8 : 4};
    rig_statement(rig, (struct statement){.kind = STATEMENT_TRANSPOSE, .transpose = move});
    for (int n = 0; n < 20; n++)
        rig_check(rig, rows, n, 0);
}

static void test_short_transposes(void **state) {
    (void)state;
    rig_for_targets(10, check_short_transposes);
}

static void test_transposes(void **state) {
    (void)state;
    rig_for_targets(2, check_transposes);
}

// Four units are more than the kernel has functions, so some are empty.
static void check_units(struct rig *rig, int variant) {
    rig->unit_count = variant ? MAX_CODEGEN_UNITS : 2;
    check_transposes(rig, variant);
    assert_int_equal(rig->code->section_count, 2);
}

static void test_codegen_units(void **state) {
    (void)state;
    rig_for_targets(2, check_units);
}

static int count_between(const char *begin, const char *end, const char *word) {
    int count = 0;
    for (const char *at = strstr(begin, word); at && at < end; at = strstr(at + 1, word))
        count++;
    return count;
}

struct spelling {
    const char *target, *fma, *vector, *stack;
};

// The inner loop of the first microkernel is the block that holds the first FMA.
static void check_inner_loop(struct spelling spelling, int depth) {
    struct rig *rig = rig_open(spelling.target, false);
    struct mma *mma = add_mma(rig, plain(rig, DTYPE_F32));
    mma->a.column_stride = dim_constant(&rig->context, 1);
    mma->depth = rig_integer(rig, depth);
    const char *text = rig_emit(rig, EMIT_ASSEMBLY), *begin = strstr(text, spelling.fma);
    assert_non_null(begin);
    while (strncmp(begin, "\n.LBB", strlen("\n.LBB")) != 0)
        begin--;
    const char *end = strstr(begin + 2, ".LBB");
    int steps = depth > 100 && rig->target.tuning->unrolls ? 4 : 1;
    int sums = steps * mma->tile.rows * mma->tile.vectors;
    assert_int_equal(count_between(begin, end, spelling.fma), sums);
    assert_true(count_between(begin, end, spelling.vector) >= 2 * sums);
    assert_int_equal(count_between(begin, end, spelling.stack), 0);
    assert_true(count_between(begin, end, "\n\t") <= sums + (steps * 10) + 8);
    rig_close(rig);
}

static void test_inner_loops(void **state) {
    (void)state;
    static const struct spelling spellings[] = {{"avx2", "vfmadd", "%ymm", "(%rsp"},
                                                {"avx512", "vfmadd", "%zmm", "(%rsp"},
                                                {"neon", "fmla", ".4s", "[sp"}};
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        check_inner_loop(spellings[i], 32);
        check_inner_loop(spellings[i], 256);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_instructions),   cmocka_unit_test(test_hints),
        cmocka_unit_test(test_transposes),     cmocka_unit_test(test_inner_loops),
        cmocka_unit_test(test_ragged_columns), cmocka_unit_test(test_short_transposes),
        cmocka_unit_test(test_left_rows),      cmocka_unit_test(test_codegen_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
