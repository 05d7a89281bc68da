// Packs blocks of the operands in the plan's format: see codegen/format.h.
#include "codegen/schedule/product/product.h"
#include "codegen/schedule/words.h"
#include "codegen/substitute.h"

#include <math.h>

// ---- The right operand --------------------------------------------------------------------------

static struct packing right_packing(const struct product_plan *plan) {
    struct packing packing = packing_of(plan->tile);
    if (plan->format.kind == FORMAT_PLAIN)
        return packing;
    return (struct packing){DTYPE_U32, codes_per_word(&plan->format), packing.width, packing.lanes};
}

struct panels lay_out_right(const struct product *product, const struct dim *columns,
                            const struct dim *depth, const struct dim **elements) {
    struct builder *builder = product->builder;
    const struct product_plan *plan = &product->plan;
    struct packing packing = right_packing(plan);
    if (plan->format.kind != FORMAT_PLAIN)
        columns = dim_round_up(builder->context, columns, packing.width);
    struct panels panels = lay_out_panels(builder, packing, columns, depth);
    panels.format = plan->format;
    if (has_groups(&plan->format))
        panels.panel_stride = dim_scale(
            builder->context, blocks_of(builder, depth, fixed(builder, plan->format.group)),
            group_words(&plan->format, plan->tile));
    *elements = panel_elements(builder, packing, panels, columns);
    return panels;
}

struct panels right_from(const struct product *product, struct panels panels,
                         const struct expr *column, const struct expr *depth) {
    struct builder *builder = product->builder;
    const struct product_plan *plan = &product->plan;
    if (!has_groups(&plan->format))
        return panels_from(builder, right_packing(plan), panels, column, depth);
    panels =
        panels_from(builder, right_packing(plan), panels, column, index_constant(builder->pool, 0));
    panels.matrix.index =
        index_step(builder->pool, panels.matrix.index,
                   index_quotient(builder->pool, depth, fixed(builder, plan->format.group)),
                   fixed(builder, group_words(&plan->format, plan->tile)));
    return panels;
}

// A word of the operand's own codes, as a scaled group has them.
static const struct expr *recoded(const struct product *product, const struct expr *word) {
    struct expr_pool *pool = product->builder->pool;
    const struct format *format = &product->plan.format;
    bool has_nibbles = dtype_table[format->codes].bits == 4;
    if (format->codes != product->right.codes->dtype)
        word = expr_binary(pool, OP_XOR, word,
                           expr_real(pool, DTYPE_U32, has_nibbles ? 0x88888888U : 0x80808080U));
    if (format->kind != FORMAT_SCALED || !has_nibbles)
        return word;
    const struct expr *dealt = NULL;
    for (int i = 0; i < 8; i++) {
        const struct expr *code =
            expr_binary(pool, OP_DIV, word, expr_real(pool, DTYPE_U32, ldexp(1, 4 * i)));
        dealt = with_field(pool, dealt, code, (i % 4 * 2) + (i / 4), 4);
    }
    return dealt;
}

// A store of one value for each group and column, `bytes` into the group's header.
static struct store header_store(const struct product *product, struct factor factor,
                                 struct span group, struct matrix panel, const struct expr *value,
                                 enum dtype dtype, int bytes) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    const struct product_plan *plan = &product->plan;
    int size = dtype_table[dtype].bits / 8;
    const struct expr *word = index_step(pool, panel.index, span_offset(builder, group),
                                         fixed(builder, group_words(&plan->format, plan->tile)));
    const struct expr *column =
        index_add(pool, span_offset(builder, factor.across), index_constant(pool, bytes / size));
    const struct expr *step = index_scale(pool, group.variable, fixed(builder, plan->format.group));
    value = expr_substitute(pool, value, product->step, step);
    if (dtype != DTYPE_F32) // it is a widening of what fits that type
        value = expr_cast(pool, value->kind == EXPR_APPLY ? value->operands[0] : value, dtype);
    return (struct store){panel.buffer, index_step(pool, column, word, fixed(builder, 4 / size)),
                          value};
}

static void pack_group_panel(const struct product *product, struct factor factor,
                             struct matrix panel) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    const struct format *format = &product->plan.format;
    struct packing packing = right_packing(&product->plan);
    struct panels words = lay_out_panels(builder, packing, fixed(builder, packing.width),
                                         span_capacity(builder, factor.depth));
    words.matrix.buffer = add_scratch(builder, SPACE_LOCAL, "codes", DTYPE_U32, words.panel_stride);
    pack_right(builder, packing, factor, words);

    struct span rows = grouped_span(builder, factor.depth, packing.grouping);
    const struct expr *headers = index_add(
        pool, index_constant(pool, 1),
        index_quotient(pool, span_offset(builder, rows), fixed(builder, group_rows(format))));
    const struct expr *index =
        index_step(pool, tile_index(builder, panel, rows, factor.across), headers,
                   fixed(builder, header_words(format, product->plan.tile)));
    add_store(builder, rows, factor.across,
              (struct store){panel.buffer, index,
                             recoded(product, load_matrix(builder, DTYPE_U32, words.matrix, rows,
                                                          factor.across))});

    struct span group = grouped_span(builder, factor.depth, format->group);
    struct store stores[2] = {
        header_store(product, factor, group, panel, product->right.scales, format->scales, 0)};
    if (format->has_zeros)
        stores[1] = header_store(product, factor, group, panel, product->right.zeros, format->zeros,
                                 packing.width * dtype_table[format->scales].bits / 8);
    add_map(builder, group, factor.across, (store_list){stores, 1 + format->has_zeros});
}

void pack_right_block(const struct product *product, struct factor factor, struct panels to) {
    struct builder *builder = product->builder;
    const struct product_plan *plan = &product->plan;
    factor.value = plan->format.kind == FORMAT_PLAIN ? product->right_value : product->right.codes;
    if (!has_groups(&plan->format)) {
        pack_right(builder, right_packing(plan), factor, to);
        return;
    }
    statement_list *outside = builder->body;
    const struct expr *panel = NULL;
    factor.across = enter_blocks(builder, "panel", factor.across,
                                 fixed(builder, tile_width(plan->tile)), &panel);
    to.matrix.index = index_step(builder->pool, to.matrix.index, panel, to.panel_stride);
    pack_group_panel(product, factor, to.matrix);
    builder->body = outside;
}

const struct buffer *fill_table(const struct product *product) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    const struct quantized *right = &product->right;
    if (!product->plan.format.has_table)
        return NULL;
    const struct expr *entry = expr_variable(pool, "entry", fixed(builder, TABLE_ENTRIES));
    const struct buffer *table = add_scratch(builder, SPACE_LOCAL, "table", DTYPE_F32, entry->dim);
    add_store(builder, single_span(builder), whole_span(builder, entry),
              (struct store){table, entry,
                             expr_substitute(pool, right->table, right->codes,
                                             expr_cast(pool, entry, right->codes->dtype))});
    return table;
}

// ---- The left operand ---------------------------------------------------------------------------

static int scaled_group_words(const struct format *format) {
    return (format->group / 4) + SCALED_TRAILER;
}

struct matrix lay_out_left_block(const struct product *product, struct factor factor,
                                 const struct dim **elements) {
    struct builder *builder = product->builder;
    const struct format *format = &product->plan.format;
    if (format->kind != FORMAT_SCALED)
        return lay_out_left(builder, packing_of(product->plan.tile), factor, elements);
    const struct dim *words =
        dim_scale(builder->context, grouped_capacity(builder, factor.depth, format->group),
                  scaled_group_words(format));
    struct matrix matrix = {NULL, index_constant(builder->pool, 0), padded_row(builder, words),
                            fixed(builder, 1)};
    *elements = times(builder, span_capacity(builder, factor.across), matrix.row_stride);
    return matrix;
}

struct matrix left_from(const struct product *product, struct matrix block,
                        const struct expr *depth) {
    struct builder *builder = product->builder;
    const struct product_plan *plan = &product->plan;
    bool is_scaled = plan->format.kind == FORMAT_SCALED;
    int steps = is_scaled ? plan->format.group : packing_of(plan->tile).grouping;
    block.index = index_step(
        builder->pool, block.index, index_quotient(builder->pool, depth, fixed(builder, steps)),
        is_scaled ? fixed(builder, scaled_group_words(&plan->format)) : block.column_stride);
    return block;
}

static void pack_scaled_rows(const struct product *product, struct factor factor,
                             struct matrix to) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    const struct format *format = &product->plan.format;
    const struct dim *size = fixed(builder, format->group);
    struct span group = grouped_span(builder, factor.depth, format->group);
    struct span within = whole_span(builder, expr_variable(pool, "within", size));
    const struct expr *first = index_scale(pool, group.variable, size);
    to.column_stride = fixed(builder, scaled_group_words(format));
    const struct expr *start = tile_index(builder, to, factor.across, group);
    const struct expr *scale = index_add(pool, start, index_constant(pool, format->group / 4));
    const struct expr *sum = index_add(pool, scale, index_constant(pool, 1));
    const struct expr *code = expr_substitute(pool, product->left.codes, product->step,
                                              index_add(pool, first, within.variable));
    const struct expr *term =
        expr_binary(pool, OP_MUL, expr_cast(pool, code, DTYPE_S32),
                    expr_real(pool, DTYPE_S32, format->has_zeros ? -1 : -format->zero));
    struct store trailer[] = {
        {to.buffer, scale, expr_substitute(pool, product->left.scales, product->step, first)},
        {to.buffer, sum, expr_real(pool, DTYPE_S32, 0)}};
    struct store codes[] = {
        {to.buffer, index_step(pool, within.variable, start, fixed(builder, 4)), code},
        {to.buffer, sum, term, .combines = true, .combine = OP_ADD}};
    statement_list *outside = builder->body;
    enter_span(builder, factor.across);
    add_map(builder, group, single_span(builder), (store_list){trailer, COUNT_OF(trailer)});
    add_map(builder, group, within, (store_list){codes, COUNT_OF(codes)});
    builder->body = outside;
}

void pack_left_block(const struct product *product, struct factor factor, struct matrix to) {
    if (product->plan.format.kind == FORMAT_SCALED)
        pack_scaled_rows(product, factor, to);
    else
        pack_left(product->builder, packing_of(product->plan.tile), factor, to);
}
