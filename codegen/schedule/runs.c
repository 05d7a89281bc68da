#include "codegen/schedule/runs.h"

#include "codegen/schedule/maps.h"
#include "codegen/substitute.h"

#include <math.h>

enum {
    MAX_PLACES = 8,
    LONG_RUN = 256, // stands in for a symbolic length
    FEW_ROWS = 4,
};

// Costs, in vector multiply-adds.
static const double GATHER_COST = 3;   // of each element
static const double QUOTIENT_COST = 4; // of a division, and the sums that it is part of
static const double SETUP_COST = 40;   // of starting a map

// The digits of a variable from the one worth `place` up to, but without, the one worth `period`.
struct digits {
    const struct dim *place, *period;
};

// What the digits of a variable are worth, from 1 up. The last item is its extent.
struct places {
    int count;
    const struct dim *items[MAX_PLACES];
};

// After how many values of `variable` a quotient grows evenly, or NULL if `expr` is no such
// quotient. The steps in a packed word are a multiple of its number plus a constant.
static const struct dim *period_of(struct context *context, const struct expr *expr,
                                   const struct expr *variable) {
    if (expr->kind != EXPR_QUOTIENT)
        return NULL;
    struct sum sum = sum_of(context, expr->operands);
    if (sum.count != 1 || sum.terms[0] != variable)
        return NULL;
    const struct dim *period = expr->dim, *factor = coefficient_of(context, sum, 0);
    const struct dim *two = dim_constant(context, 2);
    while (dim_is_multiple(factor, 2) && dim_exact_div(context, period, two) &&
           !dim_equals(period, 0)) {
        factor = dim_floor_div(context, factor, two);
        period = dim_exact_div(context, period, two);
    }
    return period;
}

static bool divides(struct context *context, const struct dim *a, const struct dim *b) {
    return a != b && dim_exact_div(context, b, a);
}

static struct places places_in(struct builder *builder, expr_list exprs,
                               const struct expr *variable) {
    struct places places = {1, {fixed(builder, 1)}};
    while (places.count < MAX_PLACES - 1) {
        const struct dim *next = NULL;
        for (int i = 0; i < exprs.count; i++) {
            const struct dim *divisor = period_of(builder->context, exprs.items[i], variable);
            if (divisor && divides(builder->context, places.items[places.count - 1], divisor) &&
                (!next || divides(builder->context, divisor, next)))
                next = divisor;
        }
        if (!next)
            break;
        places.items[places.count++] = next;
    }
    places.items[places.count++] = variable->dim;
    return places;
}

static double or_long(const struct dim *length) {
    return dim_is_constant(length) ? fmax((double)length->constant, 1) : LONG_RUN;
}

// How many values the digits take in a row, on average.
static double run_length(struct builder *builder, struct span span, struct digits digits) {
    double length = or_long(blocks_of(builder, digits.period, digits.place));
    return fmin(length, fmax(or_long(span_capacity(builder, span)) / or_long(digits.place), 1));
}

// ---- Cutting a span -----------------------------------------------------------------------------

// The digits above those that are kept, those below them, and the variable in terms of all three.
struct cut {
    struct span higher, kept;
    const struct expr *lower, *value;
};

static const struct expr *ceiling(struct builder *builder, const struct expr *index,
                                  const struct dim *divisor) {
    return count_blocks(builder, (struct span){.count = index}, divisor);
}

static bool has_whole_periods(struct builder *builder, struct span span, const struct dim *period) {
    if (span.count == index_dim(builder->pool, span.variable->dim))
        return dim_exact_div(builder->context, span.variable->dim, period) != NULL;
    return dim_is_constant(period) && period->constant > 0 &&
           index_is_multiple(span.begin, period->constant) &&
           index_is_multiple(span.count, period->constant);
}

static struct cut cut_span(struct builder *builder, struct span span, struct digits digits) {
    struct expr_pool *pool = builder->pool;
    const struct dim *extent = span.variable->dim;
    const struct dim *length = blocks_of(builder, digits.period, digits.place);
    const struct expr *zero = index_constant(pool, 0),
                      *end = index_add(pool, span.begin, span.count);
    struct cut cut = {.higher = {zero}, .kept = span, .lower = zero, .value = span.variable};
    if (dim_equals(digits.place, 1) && digits.period == extent)
        return cut;
    if (digits.period != extent) {
        const struct expr *first = index_quotient(pool, span.begin, digits.period);
        cut.higher =
            (struct span){expr_variable(pool, "run", blocks_of(builder, extent, digits.period)),
                          first, index_sub(pool, ceiling(builder, end, digits.period), first)};
    }
    cut.lower = counter(builder, "place", digits.place);
    cut.kept = whole_span(builder, expr_variable(pool, "digit", length));
    const struct expr *base = index_step(pool, cut.lower, cut.higher.variable, digits.period);
    cut.value = index_step(pool, base, cut.kept.variable, digits.place);
    if (times(builder, length, digits.place) == digits.period &&
        has_whole_periods(builder, span, digits.period))
        return cut;

    cut.kept.begin = expr_binary(pool, OP_MAX, zero,
                                 ceiling(builder, index_sub(pool, span.begin, base), digits.place));
    end = expr_binary(pool, OP_MIN, cut.kept.count,
                      ceiling(builder, index_sub(pool, end, base), digits.place));
    const struct dim *most = dim_min(
        builder->context, length, blocks_of(builder, span_capacity(builder, span), digits.place));
    cut.kept.count =
        expr_binary(pool, OP_MIN, index_dim(pool, most), index_sub(pool, end, cut.kept.begin));
    return cut;
}

static store_list substituted(struct builder *builder, store_list stores,
                              const struct expr *variable, const struct expr *value) {
    store_list result = {0};
    for (int i = 0; i < stores.count; i++) {
        struct store store = stores.items[i];
        store.index = expr_substitute(builder->pool, store.index, variable, value);
        store.value = expr_substitute(builder->pool, store.value, variable, value);
        if (store.guard)
            store.guard = expr_substitute(builder->pool, store.guard, variable, value);
        PUSH(builder->context, result, store);
    }
    return result;
}

// Enters the loops over the other digits, and gives the span of those that are kept.
static struct span enter_cut(struct builder *builder, struct span span, struct digits digits,
                             store_list *stores) {
    struct cut cut = cut_span(builder, span, digits);
    if (cut.higher.variable->kind == EXPR_VARIABLE)
        enter_span(builder, cut.higher);
    enter_loop(builder, cut.lower);
    *stores = substituted(builder, *stores, span.variable, cut.value);
    return cut.kept;
}

// ---- Choosing the digits ------------------------------------------------------------------------

static expr_list addresses_of(struct context *context, store_list stores, bool of_loads) {
    expr_list all = of_loads ? store_exprs(context, stores) : (expr_list){0}, addresses = {0};
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->kind == EXPR_LOAD)
            PUSH(context, addresses, all.items[i]->operands[0]);
    for (int i = 0; !of_loads && i < stores.count; i++)
        PUSH(context, addresses, stores.items[i].index);
    return addresses;
}

// Of one vector.
static double access_cost(struct builder *builder, expr_list addresses, struct span span,
                          struct cut cut, double length) {
    const struct target *target = builder->target;
    double cost = 0, plain = target->tuning->copy_cost / 2;
    for (int i = 0; i < addresses.count; i++) {
        const struct expr *index =
            expr_substitute(builder->pool, addresses.items[i], span.variable, cut.value);
        const struct dim *stride = index_stride(builder->context, index, cut.kept.variable);
        int64_t step = pairs_lanes(builder, index, cut.kept.variable) && !stride ? 2
                       : stride && dim_is_constant(stride)                       ? stride->constant
                                                                                 : INT64_MAX;
        cost += step == 0 || step == 1 ? plain
                : step == -1 || step == 2
                    ? 2 * plain
                    : GATHER_COST * fmax(fmin(length, target_lanes(target)), 8);
    }
    return cost;
}

// The lowest digits of a span in which these addresses are linear.
static struct digits linear_digits(struct builder *builder, expr_list addresses, struct span span) {
    struct places places = places_in(
        builder, exprs_below(builder->context, addresses.items, addresses.count), span.variable);
    return (struct digits){places.items[0], places.items[1]};
}

// Which way a map's vectors run.
struct way {
    struct digits columns;
    bool transposes;
    double cost; // of each element
};

// What it costs to store a vector through a transpose to runs along `rows`.
static double transposing_cost(struct builder *builder, store_list stores, struct span rows) {
    expr_list addresses = addresses_of(builder->context, stores, false);
    struct digits digits = linear_digits(builder, addresses, rows);
    struct cut cut = cut_span(builder, rows, digits);
    for (int i = 0; i < stores.count; i++) {
        const struct store *store = &stores.items[i];
        const struct expr *index =
            expr_substitute(builder->pool, store->index, rows.variable, cut.value);
        const struct dim *stride = index_stride(builder->context, index, cut.kept.variable);
        if (!is_transposable(store) || !stride || !dim_equals(stride, 1))
            return INFINITY;
    }
    double lanes = target_lanes(builder->target), length = run_length(builder, rows, digits);
    return stores.count * builder->target->tuning->transpose_cost * lanes * lanes *
           ceil(length / lanes) / length;
}

static struct way best_way(struct builder *builder, struct span span, expr_list exprs,
                           expr_list loads, expr_list stores, double transposing) {
    struct places places = places_in(builder, exprs, span.variable);
    double lanes = target_lanes(builder->target);
    struct way best = {{places.items[0], span.variable->dim}, .cost = INFINITY};
    for (int low = 0; low + 1 < places.count; low++) {
        for (int high = low + 1; high < (low ? low + 2 : places.count); high++) {
            struct way way = {{places.items[low], places.items[high]}};
            struct cut cut = cut_span(builder, span, way.columns);
            double length = run_length(builder, span, way.columns);
            double storing = access_cost(builder, stores, span, cut, length);
            way.transposes = low == 0 && transposing < storing;
            double vector = access_cost(builder, loads, span, cut, length) +
                            (way.transposes ? transposing : storing) + (high - low - 1) / 4.0;
            way.cost = (ceil(length / lanes) * vector + 1) / length;
            best = way.cost < best.cost ? way : best;
        }
    }
    return best;
}

static struct way way_along(struct builder *builder, struct span rows, struct span columns,
                            store_list stores) {
    struct context *context = builder->context;
    return best_way(builder, columns, store_exprs(context, stores),
                    addresses_of(context, stores, true), addresses_of(context, stores, false),
                    transposing_cost(builder, stores, rows));
}

double cost_by_runs(struct builder *builder, const struct expr *value, struct span span) {
    struct store store = {.index = value, .value = value};
    store_list stores = {&store, 1};
    return best_way(builder, span, exprs_below(builder->context, &value, 1),
                    addresses_of(builder->context, stores, true), (expr_list){0}, INFINITY)
        .cost;
}

// The longest digit, unless dividing anew in each row costs less than starting that many maps.
static struct digits choose_rows(struct builder *builder, struct span span, store_list stores) {
    struct places places = places_in(builder, store_exprs(builder->context, stores), span.variable);
    struct digits best = {places.items[0], span.variable->dim};
    double least =
        (QUOTIENT_COST * (places.count - 1)) + (SETUP_COST / run_length(builder, span, best));
    for (int i = 0; places.count > 2 && i + 1 < places.count; i++) {
        struct digits digits = {places.items[i], places.items[i + 1]};
        double cost = SETUP_COST / run_length(builder, span, digits);
        if (cost < least) {
            best = digits;
            least = cost;
        }
    }
    return best;
}

bool masks_columns(struct builder *builder, store_list stores, struct span columns) {
    expr_list exprs = store_exprs(builder->context, stores);
    for (int i = 0; i < exprs.count; i++)
        if (exprs.items[i]->kind == EXPR_LOAD && exprs.items[i]->operand_count == 2 &&
            expr_uses(builder->context, exprs.items[i]->operands[1], columns.variable))
            return true;
    return false;
}

static void add_runs(struct builder *builder, struct span rows, struct span columns, struct way way,
                     store_list stores) {
    statement_list *outside = builder->body;
    columns = enter_cut(builder, columns, way.columns, &stores);
    struct digits kept =
        way.transposes ? linear_digits(builder, addresses_of(builder->context, stores, false), rows)
                       : choose_rows(builder, rows, stores);
    bool has_rows = run_length(builder, rows, kept) >= FEW_ROWS;
    rows = enter_cut(builder, rows, kept, &stores);
    int lanes = target_lanes(builder->target);
    if (has_rows && masks_columns(builder, stores, columns))
        columns = enter_blocks(builder, "vector", columns, fixed(builder, lanes), NULL);
    if (way.transposes)
        add_directed_map(builder, rows, columns, stores);
    else
        add_map(builder, rows, columns, stores);
    builder->body = outside;
}

void add_runs_along(struct builder *builder, struct span rows, struct span columns,
                    store_list stores) {
    struct context *context = builder->context;
    add_runs(builder, rows, columns,
             best_way(builder, columns, store_exprs(context, stores),
                      addresses_of(context, stores, true), (expr_list){0}, INFINITY),
             stores);
}

void add_map_by_runs(struct builder *builder, struct span first, struct span second,
                     store_list stores) {
    if (stores.count == 0)
        return;
    struct way usual = way_along(builder, first, second, stores),
               other = way_along(builder, second, first, stores);
    if (other.cost < usual.cost)
        add_runs(builder, second, first, other, stores);
    else
        add_runs(builder, first, second, usual, stores);
}
