// The scan schedule. A task takes a block of lines, and keeps a running total for each.
//
// Where there are fewer blocks than threads, the lines of a sum, minimum or maximum are cut in
// parts, and a first phase reduces each part. A product is never reassociated, since a part's may
// overflow where the running one does not.
#include "codegen/schedule/rows/probe.h"
#include "codegen/schedule/schedules.h"
#include "codegen/schedule/specialize.h"
#include "codegen/substitute.h"

enum {
    TILE_ELEMENTS = 1024, // which stay in L1
    WIDEST_BLOCK = 1024,
    NARROWEST_BLOCK = 64, // of lines that lie side by side, so that whole cache lines are read
    TRANSPOSED_LINES = 16,
    GROUP_STEPS = 8,
    PART_ELEMENTS = 1 << 15,
    ELEMENT_COST = 4, // in scalar operations
};

enum walk {
    WALK_ACROSS,     // memory runs across the lines, so each is a lane
    WALK_ALONG,      // it runs along them, and vectors are scanned in registers
    WALK_TRANSPOSED, // it runs along them, and tiles are transposed to make each a lane
};

struct scanner {
    struct lowering *lowering;
    struct builder *builder;
    const struct node *node;
    enum op op;
    enum walk walk;
    struct axes outer, lines;
    const struct expr *outer_index, *line, *step;
    struct point point;
    const struct expr *terms[2];
    const struct dim *block_lines, *part_steps, *parts;
    const struct buffer *totals;      // for the lines of a block
    const struct buffer *part_totals; // for every line, and each part but the last
};

static bool multiplies(const struct scanner *scanner) {
    return scanner->op == OP_MUL || scanner->op == OP_FMA;
}

static void choose_axes(struct scanner *scanner) {
    const struct kernel *kernel = scanner->lowering->kernel;
    struct probe probe = run_probe(scanner->lowering);
    axis_set all = all_axes(kernel->rank), others = all & ~axis_bit(line_axis(scanner->node));
    int across = best_axis(&probe, others, 2, 1);
    scanner->walk = across != NO_AXIS && across == best_axis(&probe, all, 2, 1) ? WALK_ACROSS
                    : multiplies(scanner)                                       ? WALK_TRANSPOSED
                                                                                : WALK_ALONG;
    scanner->lines = merged_axes(&probe, across, others);
    scanner->outer = axes_of(scanner->builder, kernel->shape, others & ~set_of(&scanner->lines));
}

static void lower_terms(struct scanner *scanner) {
    struct builder *builder = scanner->builder;
    const struct node *node = scanner->node;
    scanner->outer_index = counter(builder, "outer", scanner->outer.extent);
    scanner->line = expr_variable(builder->pool, "line", scanner->lines.extent);
    scanner->step = expr_variable(builder->pool, "step", node->shape[line_axis(node)]);
    spread_axes(builder, &scanner->outer, scanner->outer_index, &scanner->point);
    spread_axes(builder, &scanner->lines, scanner->line, &scanner->point);
    scanner->point.at[line_axis(node)] = scanner->step;
    for (int i = 0; i < node->operand_count; i++)
        scanner->terms[i] =
            lower_at(scanner->lowering, node->operands[i],
                     scanner->lowering->kernel->members.items[0].axes, &scanner->point);
}

// Too few lines for a vector are quicker one at a time.
static const struct dim *transposed_width(const struct scanner *scanner) {
    const struct builder *builder = scanner->builder;
    bool are_few = is_at_most(scanner->lines.extent, target_lanes(builder->target) - 1);
    return fixed(builder, are_few ? 1 : TRANSPOSED_LINES);
}

static const struct dim *tile_steps(const struct scanner *scanner) {
    int64_t lines = scanner->walk == WALK_ALONG ? 1 : transposed_width(scanner)->constant;
    int64_t steps = TILE_ELEMENTS / lines;
    return clamped(scanner->builder, scanner->step->dim, 1, fixed(scanner->builder, steps));
}

static const struct dim *choose_block_lines(const struct scanner *scanner) {
    const struct builder *builder = scanner->builder;
    const struct dim *lines = scanner->lines.extent;
    if (scanner->walk == WALK_ALONG)
        return rows_within(builder, TILE_ELEMENTS, tile_steps(scanner), lines);
    bool is_across = scanner->walk == WALK_ACROSS;
    const struct dim *share =
        even_block(builder, lines, blocks_of(builder, builder->threads, scanner->outer.extent),
                   is_across ? NARROWEST_BLOCK : target_lanes(builder->target));
    return clamped(builder, dim_min(builder->context, share, lines), 1,
                   is_across ? fixed(builder, WIDEST_BLOCK) : transposed_width(scanner));
}

static void choose_parts(struct scanner *scanner) {
    const struct builder *builder = scanner->builder;
    struct context *context = builder->context;
    const struct dim *steps = scanner->step->dim, *one = fixed(builder, 1);
    const struct dim *blocks =
        times(builder, scanner->outer.extent,
              blocks_of(builder, scanner->lines.extent, scanner->block_lines));
    const struct dim *most = dim_floor_div(context, times(builder, steps, scanner->block_lines),
                                           fixed(builder, PART_ELEMENTS));
    const struct dim *wanted =
        multiplies(scanner)
            ? one
            : clamped(builder, dim_floor_div(context, builder->threads, blocks), 1, most);
    scanner->part_steps = even_block(builder, steps, wanted, target_lanes(builder->target));
    scanner->parts = dim_equals(wanted, 1)
                         ? one
                         : dim_max(context, blocks_of(builder, steps, scanner->part_steps), one);
}

struct task {
    struct span lines, steps;
    const struct expr *part;
};

static struct task begin_task(const struct scanner *scanner, const struct dim *parts) {
    struct builder *builder = scanner->builder;
    const struct dim *counts[] = {scanner->outer.extent,
                                  blocks_of(builder, scanner->lines.extent, scanner->block_lines),
                                  parts};
    const struct dim *elements = times(builder, scanner->block_lines, scanner->part_steps);
    const struct expr *indices[3];
    begin_grid(builder, counts, 3, dim_scale(builder->context, elements, ELEMENT_COST), indices);
    enter_let(builder, scanner->outer_index, indices[0]);
    struct task task = {block_span(builder, scanner->line, indices[1], scanner->block_lines),
                        whole_span(builder, scanner->step), indices[2]};
    if (!dim_equals(scanner->parts, 1))
        task.steps = block_span(builder, scanner->step, task.part, scanner->part_steps);
    add_fill(builder, scanner->totals, index_constant(builder->pool, 0), task.lines.count,
             identity_of(builder, scanner->op, scanner->node->dtype));
    return task;
}

static struct store total_store(const struct scanner *scanner, struct span lines,
                                const struct expr *value) {
    return (struct store){scanner->totals, span_offset(scanner->builder, lines), value};
}

static struct store onto_total(const struct scanner *scanner, struct span lines,
                               const struct expr *value) {
    struct store store = total_store(scanner, lines, value);
    store.combines = true;
    store.combine = scanner->op;
    return store;
}

static const struct expr *load_total(const struct scanner *scanner, struct span lines) {
    return expr_load(scanner->builder->pool, scanner->node->dtype, scanner->totals,
                     span_offset(scanner->builder, lines), NULL);
}

static const struct expr *next_total(const struct scanner *scanner, struct span lines,
                                     const struct expr *const *terms) {
    return expr_apply(scanner->builder->pool, scanner->op,
                      (const struct expr *[]){load_total(scanner, lines), terms[0], terms[1]});
}

static store_list stores_of(const struct scanner *scanner, const struct expr *value) {
    bind_anchor(scanner->lowering, scanner->node, value);
    return space_stores(scanner->lowering, &scanner->point, false);
}

// ---- Parts --------------------------------------------------------------------------------------

static const struct expr *part_index(const struct scanner *scanner, const struct expr *part) {
    return index_flatten(
        scanner->builder->pool, (const struct expr *[]){part, scanner->outer_index, scanner->line},
        (const struct dim *[]){scanner->parts, scanner->outer.extent, scanner->lines.extent}, 3);
}

static void reduce_parts(struct scanner *scanner) {
    struct builder *builder = scanner->builder;
    const struct dim *earlier = dim_offset(builder->context, scanner->parts, -1);
    const struct dim *lines = times(builder, scanner->outer.extent, scanner->lines.extent);
    scanner->part_totals = add_scratch(builder, SPACE_SHARED, "part_totals", scanner->node->dtype,
                                       times(builder, earlier, lines));
    struct task task = begin_task(scanner, earlier);
    bool is_across = scanner->walk == WALK_ACROSS;
    add_store(builder, is_across ? task.steps : task.lines, is_across ? task.lines : task.steps,
              onto_total(scanner, task.lines, scanner->terms[0]));
    add_store(builder, single_span(builder), task.lines,
              (struct store){scanner->part_totals, part_index(scanner, task.part),
                             load_total(scanner, task.lines)});
}

static void add_earlier_parts(const struct scanner *scanner, struct task task) {
    struct expr_pool *pool = scanner->builder->pool;
    struct span earlier = {expr_variable(pool, "part", scanner->parts), index_constant(pool, 0),
                           task.part};
    const struct expr *total = expr_load(pool, scanner->node->dtype, scanner->part_totals,
                                         part_index(scanner, earlier.variable), NULL);
    add_store(scanner->builder, earlier, task.lines, onto_total(scanner, task.lines, total));
}

// ---- The three walks ----------------------------------------------------------------------------

static void scan_across(const struct scanner *scanner, struct task task) {
    const struct expr *next = next_total(scanner, task.lines, scanner->terms);
    store_list stores = stores_of(scanner, next);
    PUSH(scanner->builder->context, stores, total_store(scanner, task.lines, next));
    add_block_map(scanner->builder, task.steps, task.lines, stores);
}

static void scan_along(const struct scanner *scanner, struct task task) {
    struct builder *builder = scanner->builder;
    struct expr_pool *pool = builder->pool;
    enum dtype dtype = scanner->node->dtype;
    const struct expr *block = NULL;
    struct span lines = task.lines,
                steps = enter_blocks(builder, "block", task.steps, tile_steps(scanner), &block);
    struct matrix tile =
        add_tile(builder, "terms", dtype, scanner->block_lines, tile_steps(scanner));
    add_store(
        builder, lines, steps,
        (struct store){tile.buffer, tile_index(builder, tile, lines, steps), scanner->terms[0]});
    add_scan(builder, (struct scan){tile, lines.count, steps.count, scanner->op, dtype});
    const struct expr *own[2] = {load_matrix(builder, dtype, tile, lines, steps)};
    add_map(builder, lines, steps, stores_of(scanner, next_total(scanner, lines, own)));
    if (block->kind != EXPR_VARIABLE)
        return;
    const struct expr *last = matrix_index(builder, tile, span_offset(builder, lines),
                                           index_add(pool, steps.count, index_constant(pool, -1)));
    add_store(builder, lines, single_span(builder),
              onto_total(scanner, lines, expr_load(pool, dtype, tile.buffer, last, NULL)));
}

// Takes several steps at a time, so that the totals seldom wait for a trip through memory.
static void scan_staged(const struct scanner *scanner, struct span lines, struct span steps,
                        const struct expr *const *terms, struct store result) {
    struct builder *builder = scanner->builder;
    struct expr_pool *pool = builder->pool;
    struct groups groups = group_span(builder, steps, GROUP_STEPS);
    const struct expr *operands[3] = {load_total(scanner, lines)};
    store_list stores = {0};
    for (int i = 0; i < GROUP_STEPS; i++) {
        const struct expr *step = index_add(pool, groups.first, index_constant(pool, i));
        for (int j = 0; j < scanner->node->operand_count; j++)
            operands[1 + j] = expr_substitute(pool, terms[j], steps.variable, step);
        operands[0] = expr_apply(pool, scanner->op, operands);
        PUSH(builder->context, stores,
             (struct store){result.buffer,
                            expr_substitute(pool, result.index, steps.variable, step),
                            operands[0]});
    }
    PUSH(builder->context, stores, total_store(scanner, lines, operands[0]));
    add_map(builder, groups.whole, lines, stores);

    result.value = next_total(scanner, lines, terms);
    struct store last[] = {result, total_store(scanner, lines, result.value)};
    if (groups.has_rest)
        add_map(builder, groups.rest, lines, (store_list){last, COUNT_OF(last)});
}

// The place for a value in a new tile, where the lines lie side by side.
static struct store add_transposed_tile(const struct scanner *scanner, enum dtype dtype,
                                        struct span lines, struct span steps) {
    struct builder *builder = scanner->builder;
    const struct dim *width = transposed_width(scanner);
    struct matrix tile = {add_scratch(builder, SPACE_LOCAL, "tile", dtype,
                                      times(builder, tile_steps(scanner), width)),
                          index_constant(builder->pool, 0), width, fixed(builder, 1)};
    return (struct store){tile.buffer, tile_index(builder, tile, steps, lines)};
}

static void scan_transposed(const struct scanner *scanner, struct task task) {
    struct builder *builder = scanner->builder;
    struct expr_pool *pool = builder->pool;
    enum dtype dtype = scanner->node->dtype;
    struct span lines = task.lines,
                steps = enter_blocks(builder, "block", task.steps, tile_steps(scanner), NULL);
    const struct expr *terms[2] = {0};
    struct store stores[2] = {0};
    for (int i = 0; i < scanner->node->operand_count; i++) {
        // A term is cheaper to transpose before it is widened.
        const struct expr *term = scanner->terms[i];
        if (term->kind == EXPR_APPLY && term->op == OP_CAST &&
            dtype_table[term->operands[0]->dtype].bits == 32)
            term = term->operands[0];
        stores[i] = add_transposed_tile(scanner, term->dtype, lines, steps);
        stores[i].value = term;
        terms[i] = expr_cast(
            pool, expr_load(pool, term->dtype, stores[i].buffer, stores[i].index, NULL), dtype);
    }
    add_transposing_map(builder, lines, steps, (store_list){stores, scanner->node->operand_count});
    struct store result = add_transposed_tile(scanner, dtype, lines, steps);
    scan_staged(scanner, lines, steps, terms, result);
    add_transposing_map(
        builder, lines, steps,
        stores_of(scanner, expr_load(pool, dtype, result.buffer, result.index, NULL)));
}

void schedule_scan(struct lowering *lowering) {
    const struct node *node = lowering->kernel->members.items[0].node;
    struct scanner scanner = {lowering, lowering->builder, node, reduce_op(node)};
    choose_axes(&scanner);
    lower_terms(&scanner);
    if (scanner.walk == WALK_TRANSPOSED)
        offer_specialization(lowering, scanner.lines.extent);
    scanner.block_lines = choose_block_lines(&scanner);
    choose_parts(&scanner);
    scanner.totals =
        add_scratch(lowering->builder, SPACE_LOCAL, "totals", node->dtype, scanner.block_lines);
    if (!dim_equals(scanner.parts, 1))
        reduce_parts(&scanner);
    struct task task = begin_task(&scanner, scanner.parts);
    if (scanner.part_totals)
        add_earlier_parts(&scanner, task);
    if (scanner.walk == WALK_ACROSS)
        scan_across(&scanner, task);
    else if (scanner.walk == WALK_ALONG)
        scan_along(&scanner, task);
    else
        scan_transposed(&scanner, task);
}
