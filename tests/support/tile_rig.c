#include "tests/support/tile_rig.h"

#include "tests/support/choices.h"

#include <stdarg.h>

#include <cmocka.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ARGUMENT_BYTES = RIG_ELEMENTS * 8,
    POOL_ELEMENTS = RIG_ELEMENTS + 256 * RIG_MAX_ARGUMENTS,
    MARGIN = 64
};

static struct loader loader = LOADER_INITIALIZER;
static struct fenced_memory fences[RIG_MAX_ARGUMENTS];
static unsigned char expectations[RIG_MAX_ARGUMENTS][ARGUMENT_BYTES];

static const struct expr *symbol(struct rig *rig, int number) {
    return index_dim(rig->pool, dim_symbol(&rig->context, number));
}

struct rig *rig_open(const char *target, bool to_run) {
    struct rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    struct context *context = &rig->context;
    assert_true(target_find(context, target, to_run, &rig->target));
    if (to_run && target_has(&rig->target, TARGET_AMX) && !target_request_amx())
        rig->target.traits &= ~(unsigned)TARGET_AMX;
    rig->label = "";
    rig->pool = &rig->kernel.pool;
    rig->pool->context = context;
    rig->m = symbol(rig, 0);
    rig->n = symbol(rig, 1);
    rig->k = symbol(rig, 2);
    rig->row = expr_variable(rig->pool, "row", dim_symbol(context, 3));
    rig->column = expr_variable(rig->pool, "column", dim_symbol(context, 4));
    rig->kernel.thread = expr_variable(rig->pool, "thread", dim_constant(context, 1));
    struct phase *phase = NEW(context, struct phase, 1);
    phase->task_count = dim_constant(context, 1);
    phase->task = expr_variable(rig->pool, "task", phase->task_count);
    PUSH(context, rig->kernel.phases, phase);
    return rig;
}

void rig_close(struct rig *rig) {
    loader_release(&loader, &rig->code, 1);
    context_release(&rig->context);
    free(rig);
}

void rig_for_targets(int variants, void (*test)(struct rig *rig, int variant)) {
    for (int i = 0; target_name(i); i++) {
        // These differ from their neighbours only in dot products, which have a test of their own.
        if (strstr(target_name(i), "-vnni") || strstr(target_name(i), "neon-") ||
            strcmp(target_name(i), "amx") == 0)
            continue;
        for (int variant = 0; variant < variants; variant++) {
            struct rig *rig = rig_open(target_name(i), true);
            rig->label = formatted(&rig->context, "variant %d", variant);
            test(rig, variant);
            rig_close(rig);
        }
    }
}

static union scalar from_real(enum dtype dtype, double real) {
    return scalar_cast(DTYPE_F64, dtype, (union scalar){.real = real});
}

static union scalar any_value(enum dtype dtype, uint64_t *state) {
    static const double special[] = {
        0,       1,       0.5,     1.5,     2,        2.5,      3,          7.5,        127.5,
        128,     255.5,   448,     464,     465,      57344,    61440,      65504,      65520,
        0x1p-25, 0x3p-25, 0x1p-10, 0x1p-17, 0x1p-130, 0x1p23,   1.00390625, 1.01171875, 0x1p31,
        0x1p32,  0x1p63,  0x1p64,  3.4e38,  1e300,    INFINITY, NAN};
    uint64_t choice = random_bits(state), bits = random_bits(state);
    double sign = choice & 4 ? -1 : 1;
    if (choice % 4 == 0)
        return from_real(dtype, sign * special[bits % COUNT_OF(special)]);
    if (choice % 4 == 1)
        return from_real(dtype, sign * (double)(bits % 100000) / 8191);
    return scalar_load(dtype, &bits, 0);
}

// Made once for each type and filling. Each argument starts at a place of its own.
static unsigned char *filled(enum dtype dtype, enum filling filling, int argument) {
    static unsigned char *pools[DTYPE_COUNT][FILL_INDEX + 1];
    unsigned char **pool = &pools[dtype][filling];
    if (!*pool) {
        *pool = calloc(POOL_ELEMENTS, 8);
        uint64_t state = 1 + dtype;
        union scalar value = {0};
        for (int i = 0; i < POOL_ELEMENTS; i++) {
            if (filling == FILL_ANY)
                value = any_value(dtype, &state);
            else if (filling == FILL_SMALL)
                value = from_real(dtype, (double)(random_bits(&state) % 5) - 2);
            else if (random_bits(&state) % (i & 64 ? 30 : 2) == 0)
                value = from_real(dtype, (double)(random_bits(&state) % 40) - 1);
            scalar_store(dtype, *pool, i, value);
            if (dtype == DTYPE_BOOL)
                (*pool)[i] *= (unsigned char)(2 + (i % 254));
        }
    }
    return *pool + ((ptrdiff_t)argument * 32 * dtype_table[dtype].bits);
}

const struct buffer *rig_argument(struct rig *rig, enum dtype dtype, enum filling filling) {
    int number = rig->kernel.argument_count++;
    assert_true(number < RIG_MAX_ARGUMENTS);
    struct rig_argument *argument = &rig->arguments[number];
    *argument = (struct rig_argument){.dtype = dtype,
                                      .initial = filled(dtype, filling, number),
                                      .expected = expectations[number]};
    memcpy(argument->expected, argument->initial,
           (size_t)RIG_ELEMENTS / 8 * dtype_table[dtype].bits);
    if (!fences[number].start)
        fences[number] = fenced_map(ARGUMENT_BYTES, 0, true);
    struct buffer buffer = {.space = SPACE_ARGUMENT, .argument = number};
    return duplicate(&rig->context, &buffer, sizeof buffer);
}

struct statement *rig_statement(struct rig *rig, struct statement statement) {
    struct statement *copy = duplicate(&rig->context, &statement, sizeof statement);
    PUSH(&rig->context, rig->kernel.phases.items[0]->body, copy);
    return copy;
}

const struct expr *rig_integer(struct rig *rig, int64_t value) {
    return index_constant(rig->pool, value);
}

const struct expr *rig_step(struct rig *rig, const struct expr *base, const struct expr *index,
                            int64_t stride) {
    return index_step(rig->pool, base, index, dim_constant(&rig->context, stride));
}

struct map *rig_map(struct rig *rig) {
    const struct expr *zero = rig_integer(rig, 0);
    struct map map = {.rows = {rig->row, zero, rig->m}, .columns = {rig->column, zero, rig->n}};
    return &rig_statement(rig, (struct statement){.kind = STATEMENT_MAP, .map = map})->map;
}

static const struct expr *dense_index(struct rig *rig) {
    return index_step(rig->pool, rig->column, rig->row, rig->n->dim);
}

struct rig_argument *rig_output(struct rig *rig, struct map *map, const struct expr *value) {
    const struct buffer *buffer = rig_argument(rig, value->dtype, FILL_ANY);
    PUSH(&rig->context, map->stores, (struct store){buffer, dense_index(rig), value});
    return &rig->arguments[buffer->argument];
}

const struct expr *rig_input(struct rig *rig, enum dtype dtype, enum filling filling,
                             const struct expr *index) {
    return expr_load(rig->pool, dtype, rig_argument(rig, dtype, filling),
                     index ? index : dense_index(rig), NULL);
}

static struct text emit(struct rig *rig, const char *name, struct codegen_unit unit,
                        enum emit_format format) {
    struct text text = {0};
    if (!emit_kernel(&rig->context, &rig->target, &rig->kernel, name, unit, format, &text))
        fail_msg("%s, %s: %s", rig->target.name, rig->label, rig->context.message);
    return text;
}

const char *rig_emit(struct rig *rig, enum emit_format format) {
    tile_collect_scalars(&rig->kernel);
    return emit(rig, "kernel", WHOLE_KERNEL, format).bytes;
}

static void load_code(struct rig *rig) {
    struct context *context = &rig->context;
    tile_collect_scalars(&rig->kernel);
    const char *text =
        formatted(context, "%s %s", rig->target.name, tile_text(context, &rig->kernel));
    struct bytes key = {text, strlen(text)};
    struct text archive = {0};
    struct codegen_unit unit = {0, rig->unit_count ? rig->unit_count : 1};
    for (; unit.index < unit.count; unit.index++) {
        struct text object = emit(rig, loader_symbol(context, key), unit, EMIT_OBJECT);
        loader_archive(context, &archive, (struct bytes){object.bytes, object.length});
    }
    // An undefined symbol that the emitter does not list fails here.
    rig->code = loader_obtain(context, &loader, key, (struct bytes){archive.bytes, archive.length});
    if (!rig->code)
        fail_msg("%s, %s: %s", rig->target.name, rig->label, context->message);
}

#ifdef __clang__
// That check reads in front of the callee, where generated code may have no page.
__attribute__((no_sanitize("function")))
#endif
void rig_run(struct rig *rig, void *const *arguments, int64_t m, int64_t n, int64_t k) {
    if (!rig->code)
        load_code(rig);
    int64_t symbols[] = {m, n, k}, scalars[RIG_MAX_ARGUMENTS];
    assert_true(rig->kernel.scalars.count <= COUNT_OF(scalars));
    for (int i = 0; i < rig->kernel.scalars.count; i++)
        assert_true(dim_evaluate(rig->kernel.scalars.items[i], symbols, &scalars[i]));
    ((kernel_entry)rig->code->entry)(arguments, scalars, NULL, NULL, 0, 0, 0, 0);
}

static bool agree(const struct rig_argument *argument, union scalar got, union scalar wanted) {
    if (!dtype_is(argument->dtype, FAMILY_FLOAT) || got.integer == wanted.integer)
        return got.integer == wanted.integer;
    if (isnan(got.real) || isnan(wanted.real))
        return isnan(got.real) && isnan(wanted.real);
    if (got.real == wanted.real)
        return argument->either_zero;
    double size = fmax(fabs(wanted.real), 0x1p-126);
    double ulp = ldexp(1, ilogb(size) + 1 - dtype_table[argument->dtype].precision);
    return isfinite(wanted.real) && fabs(got.real - wanted.real) <= argument->ulps * ulp;
}

// Describes the first wrong element, if there is one.
static const char *difference(struct rig *rig, int number, const unsigned char *actual) {
    const struct rig_argument *argument = &rig->arguments[number];
    const unsigned char *expected = argument->expected + argument->low;
    int64_t bytes = argument->high - argument->low;
    if (memcmp(actual, expected, (size_t)bytes) == 0)
        return NULL;
    double excess = 0;
    for (int64_t i = 0; i < bytes * 8 / dtype_table[argument->dtype].bits; i++) {
        union scalar got = scalar_load(argument->dtype, actual, i);
        union scalar wanted = scalar_load(argument->dtype, expected, i);
        double a = scalar_cast(argument->dtype, DTYPE_F64, got).real;
        double b = scalar_cast(argument->dtype, DTYPE_F64, wanted).real;
        if (argument->is_spread)
            excess += a - b;
        else if (!agree(argument, got, wanted))
            return formatted(&rig->context, "element %d is %.17g, not %.17g", (int)i, a, b);
    }
    return excess == 0 ? NULL : formatted(&rig->context, "the sum is off by %g", excess);
}

static bool is_clear(const unsigned char *bytes) {
    static const unsigned char zeros[MARGIN];
    return memcmp(bytes, zeros, MARGIN) == 0;
}

void rig_check(struct rig *rig, int64_t m, int64_t n, int64_t k) {
    int count = rig->kernel.argument_count;
    for (int i = 0; i < count; i++) {
        rig->arguments[i].low = ARGUMENT_BYTES;
        rig->arguments[i].high = 0;
    }
    rig_walk(rig, (int64_t[]){m, n, k});

    // The guard page is mostly at the end. A margin of zeros stands in for it on the other side.
    bool at_start = rig->runs++ % 5 == 2;
    void *pointers[RIG_MAX_ARGUMENTS];
    unsigned char *starts[RIG_MAX_ARGUMENTS], *margins[RIG_MAX_ARGUMENTS];
    for (int i = 0; i < count; i++) {
        struct rig_argument *argument = &rig->arguments[i];
        argument->low = argument->high ? argument->low : 0;
        size_t size = (size_t)(argument->high - argument->low);
        starts[i] = fences[i].start + (at_start && size ? 0 : ARGUMENT_BYTES - size);
        margins[i] = at_start && size ? starts[i] + size : starts[i] - MARGIN;
        memcpy(starts[i], argument->initial + argument->low, size);
        memset(margins[i], 0, MARGIN);
        pointers[i] = starts[i] - argument->low;
    }
    rig_run(rig, pointers, m, n, k);

    for (int i = 0; i < count; i++) {
        struct rig_argument *argument = &rig->arguments[i];
        const char *fault = is_clear(margins[i]) ? difference(rig, i, starts[i]) : "overrun";
        if (fault) {
            (void)fputs(tile_text(&rig->context, &rig->kernel), stderr);
            fail_msg("%s, %s, sizes %d %d %d, arg%d: %s", rig->target.name, rig->label, (int)m,
                     (int)n, (int)k, i, fault);
        }
        memcpy(argument->expected + argument->low, argument->initial + argument->low,
               (size_t)(argument->high - argument->low));
    }
}

void rig_check_widths(struct rig *rig, int64_t k) {
    rig_check(rig, 0, 5, k);
    for (int n = 0; n <= 130; n += n < 36 || n > 124 ? 1 : 7)
        rig_check(rig, 1 + (n % 3), n, k);
}
