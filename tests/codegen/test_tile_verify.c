// Each test builds a sound kernel, breaks one rule, and expects the verifier to name it.
#include "codegen/schedule/maps.h"
#include "codegen/verify.h"

#include <stdarg.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROWS = 6,
    COLUMNS = 16, // of a register tile
    DEPTH = 32,
};

static const struct buffer input = {SPACE_ARGUMENT, "argument", 0},
                           output = {SPACE_ARGUMENT, "argument", 1};

// A loop around a copy, a transpose, an unpack and a product, and a phase in front that runs it
// too.
struct sample {
    struct context context;
    struct target target;
    struct builder *builder;
    struct expr_pool *pool;
    struct tile_kernel *kernel;
    struct statement *loop, *branch;
    struct map *map;
    struct store *store;
    struct transpose *transpose;
    struct unpack *unpack;
    struct mma *mma;
};

static const struct expr *number(const struct sample *s, int64_t value) {
    return index_constant(s->pool, value);
}

static const struct expr *variable(const struct sample *s, const char *name, int64_t extent) {
    return expr_variable(s->pool, name, fixed(s->builder, extent));
}

static struct matrix scratch(const struct sample *s, const char *name, int rows, int columns) {
    return add_tile(s->builder, name, DTYPE_F32, fixed(s->builder, rows),
                    fixed(s->builder, columns));
}

static struct panels panel(const struct sample *s, const char *name, int depth) {
    return (struct panels){scratch(s, name, depth, COLUMNS),
                           fixed(s->builder, (int64_t)depth * COLUMNS)};
}

static void add_tiles(struct sample *s, struct matrix copy) {
    struct builder *builder = s->builder;
    struct matrix a = scratch(s, "a", ROWS, DEPTH);
    s->transpose = &add_statement(builder, STATEMENT_TRANSPOSE)->transpose;
    *s->transpose = (struct transpose){copy, a, number(s, DEPTH), number(s, ROWS), 4};

    struct register_tile tile = {best_instruction(&s->target, DTYPE_F32, DTYPE_F32), ROWS, 2, 8};
    struct panels codes = panel(s, "codes", DEPTH / 4), b = panel(s, "b", DEPTH);
    codes.format = (struct format){FORMAT_WORDS, DTYPE_S8, .rounding = DTYPE_F32};
    s->unpack = &add_statement(builder, STATEMENT_UNPACK)->unpack;
    *s->unpack = (struct unpack){tile, codes, b, number(s, COLUMNS), number(s, DEPTH / 4)};

    s->mma = &add_statement(builder, STATEMENT_MMA)->mma;
    *s->mma = (struct mma){tile,
                           a,
                           b,
                           scratch(s, "c", ROWS, COLUMNS),
                           number(s, ROWS),
                           number(s, COLUMNS),
                           number(s, DEPTH),
                           expr_bool(s->pool, false)};
}

static bool verify(struct sample *s) {
    return tile_verify(&s->context, s->kernel, "sample", (bool[]){true, false});
}

static int open_sample(void **state) {
    struct sample *s = *state = calloc(1, sizeof *s);
    assert_true(s && target_find(&s->context, "avx2", false, &s->target));
    struct builder *builder = s->builder =
        builder_create(&s->context, &s->target, dim_symbol(&s->context, 0));
    s->pool = builder->pool;
    s->kernel = builder->kernel;
    s->kernel->argument_count = 2;
    begin_phase(builder, fixed(builder, 1), fixed(builder, 1));
    statement_list *task = builder->body;
    enter_loop(builder, variable(s, "block", 3));
    s->loop = task->items[0];
    enter_if(builder, run_phase_twice(builder, builder->threads));
    s->branch = s->loop->body.items[0];

    struct matrix copy = scratch(s, "copy", DEPTH, COLUMNS);
    struct span rows = whole_span(builder, variable(s, "row", DEPTH)),
                columns = whole_span(builder, variable(s, "column", COLUMNS));
    const struct expr *index = tile_index(builder, copy, rows, columns);
    struct store store = {copy.buffer, index, expr_load(s->pool, DTYPE_F32, &input, index, NULL)};
    s->map = add_map(builder, rows, columns, (store_list){&store, 1});
    s->store = s->map->stores.items;
    add_tiles(s, copy);
    return verify(s) ? 0 : -1;
}

static int close_sample(void **state) {
    struct sample *s = *state;
    context_release(&s->context);
    free(s);
    return 0;
}

static void expect_failure(struct sample *s, const char *message) {
    assert_false(verify(s));
    assert_int_equal(s->context.failure, FAILURE_INTERNAL);
    if (!strstr(s->context.message, message))
        fail_msg("expected \"%s\" in \"%s\"", message, s->context.message);
    context_recover(&s->context);
}

// Sets a field, expects the message, and puts the field back.
#define BREAK(field, value, message)                                                               \
    do {                                                                                           \
        __typeof__(field) kept = (field);                                                          \
        (field) = (value);                                                                         \
        expect_failure(s, message);                                                                \
        (field) = kept;                                                                            \
    } while (0)

static const struct expr *shifted(const struct sample *s, int64_t by) {
    return index_add(s->pool, s->store->index, number(s, by));
}

static const struct expr *load(const struct sample *s, const struct buffer *buffer,
                               const struct expr *index) {
    return expr_load(s->pool, DTYPE_F32, buffer, index, NULL);
}

static void the_message_names_the_kernel_and_the_statement(void **state) {
    struct sample *s = *state;
    BREAK(
        s->mma->c.buffer, &input,
        "bad tile IR in sample, phase 0, statement 6 (for block, if, mma): it writes to an input");
}

static void scopes(void **state) {
    struct sample *s = *state;
    BREAK(s->store->index, variable(s, "stray", 2), "the variable stray is not in scope");
    BREAK(s->mma->a.index, s->map->rows.variable, "the variable row is not in scope");
    BREAK(s->loop->loop.count, s->loop->loop.variable, "the variable block is not in scope");
    BREAK(s->map->rows.variable, s->loop->loop.variable, "bound twice");
    BREAK(s->loop->loop.variable, number(s, 0), "not a variable");
    BREAK(s->loop->loop.begin, number(s, 1), "leaves its variable's extent");
    BREAK(s->loop->otherwise, s->branch->body, "a body that is never run");
    struct expr_pool other = {&s->context};
    BREAK(s->mma->a.index, index_constant(&other, 0), "belongs to another kernel");
}

static void types(void **state) {
    struct sample *s = *state;
    const struct expr *real = s->store->value, *index = s->store->index;
    BREAK(s->store->value, expr_binary(s->pool, OP_MUL, real, expr_cast(s->pool, real, DTYPE_F64)),
          "the types of mul");
    BREAK(s->store->value, expr_select(s->pool, real, real, expr_real(s->pool, DTYPE_F32, 1)),
          "the types of select");
    BREAK(s->store->value, load(s, &input, real), "a load needs an s64 index");
    BREAK(s->store->value, expr_load(s->pool, DTYPE_F32, &input, index, index), "a bool guard");
    BREAK(s->store->index, index_add(s->pool, index, real), "index arithmetic is not on s64");
    BREAK(s->store->index, expr_intern(s->pool, (struct expr){EXPR_LITERAL, DTYPE_S64}),
          "not a sum");
    BREAK(s->store->index, real, "a store needs");
    BREAK(s->store->guard, index, "a store needs");
    BREAK(s->branch->condition, number(s, 1), "a condition is not bool");
    BREAK(s->loop->loop.count, expr_bool(s->pool, true), "a span needs an s64");
    BREAK(s->mma->accumulate, number(s, 1), "`accumulate` is not bool");
    BREAK(s->transpose->rows, expr_bool(s->pool, true), "a count is not s64");
}

static void buffers(void **state) {
    struct sample *s = *state;
    struct buffer foreign = *s->store->buffer, *own = (struct buffer *)s->store->buffer;
    BREAK(s->kernel->argument_count, 0, "not one of the kernel's arguments");
    BREAK(s->store->buffer, &foreign, "not the kernel's scratch");
    BREAK(s->mma->ahead.buffer, &foreign, "not the kernel's scratch");
    BREAK(own->shared, s->mma->c.buffer, "not the kernel's shared scratch");
    BREAK(s->store->buffer, &input, "writes to an input");
    BREAK(s->transpose->to.buffer, &input, "writes to an input");
    BREAK(s->unpack->to.matrix.buffer, &input, "writes to an input");
    s->store->buffer = &output;
    assert_true(verify(s));
}

static void stores(void **state) {
    struct sample *s = *state;
    s->store->buffer = &output;
    BREAK(s->store->value, load(s, &output, shifted(s, 1)), "one column loads what another stores");
    s->store->combine = OP_SUB;
    BREAK(s->store->combines, true, "not a reduction's");
    s->store->combine = OP_ADD;
    s->store->combines = true;
    BREAK(s->store->spreads, true, "a store that spreads");
    s->store->index = s->map->rows.variable;
    s->store->spreads = true;
    assert_true(verify(s));
    BREAK(s->store->combines, false, "a store that spreads");
}

static void tiles_and_formats(void **state) {
    struct sample *s = *state;
    const struct dim *two = fixed(s->builder, 2);
    struct format *format = &s->unpack->from.format;
    BREAK(s->mma->b.matrix.column_stride, two, "unit stride");
    BREAK(s->mma->c.column_stride, two, "unit stride");
    BREAK(s->transpose->from.column_stride, two, "unit stride");
    BREAK(s->mma->upcoming[0], ((struct upcoming){{&input, number(s, 0), two, two}, 4}),
          "unit stride");
    BREAK(s->mma->a.row_stride, NULL, "lacks its index or a stride");
    BREAK(s->mma->tile.rows, MAX_TILE_ROWS + 1, "no such register tile");
    BREAK(s->mma->tile.vectors, MAX_TILE_VECTORS + 1, "no such register tile");
    BREAK(s->transpose->element_bytes, 2, "4 or 8 bytes");
    BREAK(s->unpack->tile.vectors, 1, "not as wide as the tile");
    BREAK(s->unpack->to.format, *format, "into plain panels");
    BREAK(format->codes, DTYPE_F32, "narrower than a word");
    BREAK(format->has_table, true, "lacks its table");
    format->group = 6;
    BREAK(format->kind, FORMAT_GROUPS, "whole number of words");
    format->group = SCALED_CHUNK;
    BREAK(format->kind, FORMAT_SCALED, "does not multiply scaled groups");

    s->mma->b = s->unpack->from;
    s->mma->depth = s->unpack->depth;
    BREAK(s->mma->is_ragged, true, "can be ragged");
    BREAK(s->mma->depth, number(s, 0), "only a plain B may have no depth");
}

static void phases(void **state) {
    struct sample *s = *state;
    struct phase **phase = s->kernel->phases.items;
    BREAK(phase[0]->rounds, NULL, "does not count its rounds");
    BREAK(phase[0]->round, NULL, "round is not in scope");
    BREAK(phase[0]->task_count, NULL, "no count of tasks");
    BREAK(s->kernel->approximates_exp, true, "does not flush denormals");
}

static void bounds_of_scratch(void **state) {
    struct sample *s = *state;
    BREAK(s->store->index, shifted(s, 1), "element 512 of copy, which has 512");
    BREAK(s->store->index, shifted(s, -1), "element -1 of copy");
    BREAK(s->store->value, load(s, s->mma->c.buffer, s->store->index), "element 511 of c");
    BREAK(s->transpose->rows, number(s, DEPTH + 1), "of copy");
    BREAK(s->transpose->columns, number(s, ROWS + 1), "of a");
    BREAK(s->unpack->depth, number(s, DEPTH), "of codes");
    BREAK(s->mma->rows, number(s, ROWS + 1), "of a");
    BREAK(s->mma->columns, number(s, COLUMNS + 1), "of b");
    BREAK(s->mma->c.index, s->loop->loop.variable, "element 97 of c");

    // Whole vectors of C are accessed, unless the product is ragged.
    s->mma->columns = number(s, COLUMNS - 1);
    s->mma->c.index = number(s, 1);
    expect_failure(s, "element 96 of c");
    s->mma->is_ragged = true;
    assert_true(verify(s));
}

static void an_access_that_may_not_happen_is_allowed(void **state) {
    struct sample *s = *state;
    const struct expr *block = s->loop->loop.variable;
    s->store->index = shifted(s, 1);
    s->store->guard = expr_binary(s->pool, OP_LT, s->map->columns.variable, number(s, 2));
    s->mma->c.index = block;
    s->branch->condition = expr_binary(s->pool, OP_LT, block, number(s, 1));
    assert_true(verify(s));
}

static void nothing_is_reached_within_an_empty_extent(void **state) {
    struct sample *s = *state;
    s->store->index = shifted(s, 1);
    s->loop->loop.variable = variable(s, "batch", 0);
    assert_true(verify(s));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_sample, close_sample)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_message_names_the_kernel_and_the_statement),
        TEST(scopes),
        TEST(types),
        TEST(buffers),
        TEST(stores),
        TEST(tiles_and_formats),
        TEST(phases),
        TEST(bounds_of_scratch),
        TEST(an_access_that_may_not_happen_is_allowed),
        TEST(nothing_is_reached_within_an_empty_extent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
