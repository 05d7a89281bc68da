// The rules of each statement that reaches memory.
#include "codegen/bounds.h"
#include "codegen/verify/verifier.h"

#include <stdlib.h>

// ---- Maps ---------------------------------------------------------------------------------------

// A variable alone is seen as a sum of one term.
static bool is_a_step_along(const struct expr *index, const struct expr *variable) {
    for (int i = 0; index->kind == EXPR_SUM && i < index->operand_count; i++)
        if (index->operands[i] == variable)
            return dim_equals(index->coefficients[i], 1);
    return index == variable;
}

// How far `b` is from `a`, or 0 if that is not a constant.
static int64_t offset_between(const struct expr *a, const struct expr *b) {
    int64_t distance = 0;
    if (a->kind != EXPR_SUM && b->kind == EXPR_SUM)
        return -offset_between(b, a);
    if (a->kind == EXPR_SUM && b->kind != EXPR_SUM)
        return a->operand_count == 1 && is_a_step_along(a, b) && dim_is_constant(a->dim)
                   ? -a->dim->constant
                   : 0;
    if (a->kind != EXPR_SUM || a->operand_count != b->operand_count)
        return 0;
    for (int i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i] || a->coefficients[i] != b->coefficients[i])
            return 0;
    return dim_distance(b->dim, a->dim, &distance) ? distance : 0;
}

static bool has_only_variables(const struct expr *index) {
    for (int i = 0; i < index->operand_count; i++)
        if (index->operands[i]->kind != EXPR_VARIABLE)
            return false;
    return true;
}

// Whether one column surely loads what another stores.
static bool crosses_columns(const struct map *map, const struct store *store, expr_list exprs) {
    if (store->guard || !is_a_step_along(store->index, map->columns.variable) ||
        !has_only_variables(store->index))
        return false;
    for (int i = 0; i < exprs.count; i++) {
        const struct expr *load = exprs.items[i];
        if (load->kind != EXPR_LOAD || load->buffer != store->buffer || load->operand_count > 1 ||
            load->dtype != store->value->dtype)
            continue;
        int64_t offset = offset_between(store->index, load->operands[0]);
        if (offset != 0 && llabs(offset) < constant_or(map->columns.count, 0))
            return true;
    }
    return false;
}

void verify_store(struct verifier *verifier, const struct map *map, const struct store *store,
                  expr_list exprs) {
    verify_write(verifier, store->buffer);
    require_rule(verifier, !store->combines || op_has(store->combine, TRAIT_REDUCER),
                 "a store combines by an op that is not a reduction's");
    require_rule(verifier,
                 !store->spreads || (store->combines && !expr_uses(verifier->context, store->index,
                                                                   map->columns.variable)),
                 "a store that spreads must combine, at one index for all columns");
    require_rule(verifier, !crosses_columns(map, store, exprs),
                 "one column loads what another stores");
    if (!store->guard)
        verify_reach(verifier, store->buffer, store->index, 0,
                     dtype_table[store->value->dtype].bits);
}

// ---- Tiles --------------------------------------------------------------------------------------

static bool verify_matrix(struct verifier *verifier, struct matrix matrix) {
    verify_buffer(verifier, matrix.buffer);
    require_rule(verifier, matrix.index && matrix.row_stride && matrix.column_stride,
                 "a matrix lacks its index or a stride");
    return !failed(verifier->context);
}

static bool verify_rows(struct verifier *verifier, struct matrix matrix) {
    return verify_matrix(verifier, matrix) &&
           require_rule(verifier, dim_equals(matrix.column_stride, 1),
                        "a matrix's columns do not have unit stride");
}

static double span_of(int64_t count, const struct dim *stride) {
    return dim_is_constant(stride) ? (double)(count - 1) * (double)stride->constant : 0;
}

// A count that only the run knows is taken to be 1.
static void verify_block(struct verifier *verifier, struct matrix matrix, int64_t rows,
                         int64_t columns, int bits) {
    if (rows > 0 && columns > 0 && !failed(verifier->context))
        verify_reach(verifier, matrix.buffer, matrix.index,
                     span_of(rows, matrix.row_stride) + span_of(columns, matrix.column_stride),
                     bits);
}

static bool verify_tile(struct verifier *verifier, struct register_tile tile) {
    return require_rule(verifier,
                        tile.instruction && tile.rows > 0 &&
                            tile.rows <= most_tile_rows(tile.instruction) && tile.lanes > 0 &&
                            tile.vectors > 0 && tile.vectors <= MAX_TILE_VECTORS,
                        "there is no such register tile");
}

static void verify_format(struct verifier *verifier, const struct panels *panels,
                          struct register_tile tile) {
    const struct format *format = &panels->format;
    bool is_scaled = format->kind == FORMAT_SCALED;
    if (!require_rule(verifier,
                      dtype_table[tile.instruction->sum].bits == 32 &&
                          dtype_table[format->codes].bits < 32,
                      "codes must be narrower than a word, and their sums as wide"))
        return;
    require_rule(verifier, dim_equals(panels->matrix.row_stride, tile_width(tile)),
                 "panels of codes are not as wide as the tile");
    require_rule(verifier,
                 !has_groups(format) ||
                     (format->group > 0 &&
                      format->group % (is_scaled ? SCALED_CHUNK : codes_per_word(format)) == 0),
                 "a group is not a whole number of words or chunks");
    require_rule(verifier, !is_scaled || instruction_multiplies_groups(tile.instruction),
                 "the instruction does not multiply scaled groups");
}

static bool verify_panels(struct verifier *verifier, const struct panels *panels,
                          struct register_tile tile) {
    if (!verify_rows(verifier, panels->matrix) ||
        !require_rule(verifier, panels->panel_stride, "panels lack their stride"))
        return false;
    require_rule(verifier, !panels->format.has_table || panels->table, "a format lacks its table");
    if (panels->table)
        verify_buffer(verifier, panels->table);
    if (panels->format.kind != FORMAT_PLAIN)
        verify_format(verifier, panels, tile);
    return !failed(verifier->context);
}

// The first element of the last row of the last panel.
static void verify_last_panel(struct verifier *verifier, const struct panels *panels,
                              struct register_tile tile, int64_t columns, int64_t depth) {
    struct matrix starts = panels->matrix;
    starts.column_stride = panels->panel_stride;
    verify_block(verifier, starts, depth, (columns + tile_width(tile) - 1) / tile_width(tile),
                 dtype_table[tile.instruction->sum].bits);
}

void verify_mma(struct verifier *verifier, const struct mma *mma) {
    if (!verify_tile(verifier, mma->tile) || !verify_matrix(verifier, mma->a) ||
        !verify_panels(verifier, &mma->b, mma->tile) || !verify_rows(verifier, mma->c) ||
        !require_rule(verifier, mma->rows && mma->columns && mma->depth, "it lacks a count"))
        return;
    verify_write(verifier, mma->c.buffer);
    for (int i = 0; i < MAX_UPCOMING && mma->upcoming[i].element_bytes; i++)
        verify_rows(verifier, mma->upcoming[i].matrix);
    if (mma->ahead.buffer)
        verify_buffer(verifier, mma->ahead.buffer);
    int bits = dtype_table[mma->tile.instruction->sum].bits;
    bool is_plain = mma->b.format.kind == FORMAT_PLAIN;
    require_rule(verifier, !mma->is_ragged || (is_plain && bits == 32),
                 "only a plain B and sums of 32 bits can be ragged");

    int64_t rows = constant_or(mma->rows, 1), columns = constant_or(mma->columns, 1),
            depth = constant_or(mma->depth, 1);
    require_rule(verifier, is_plain || depth > 0 || verifier->empty_spans,
                 "only a plain B may have no depth");
    int64_t unit = mma->is_ragged ? 1 : mma->tile.lanes * (is_plain ? 1 : mma->tile.vectors);
    verify_block(verifier, mma->a, rows, depth, bits);
    verify_last_panel(verifier, &mma->b, mma->tile, columns, depth);
    verify_block(verifier, mma->c, rows, (columns + unit - 1) / unit * unit, bits);
}

void verify_unpack(struct verifier *verifier, const struct unpack *unpack) {
    if (!verify_tile(verifier, unpack->tile) ||
        !verify_panels(verifier, &unpack->from, unpack->tile) ||
        !verify_panels(verifier, &unpack->to, unpack->tile) ||
        !require_rule(verifier, unpack->columns && unpack->depth, "it lacks a count"))
        return;
    enum format_kind kind = unpack->from.format.kind;
    verify_write(verifier, unpack->to.matrix.buffer);
    if (!require_rule(verifier,
                      (kind == FORMAT_WORDS || kind == FORMAT_GROUPS) &&
                          unpack->to.format.kind == FORMAT_PLAIN,
                      "it must decode words or groups into plain panels"))
        return;
    int64_t columns = constant_or(unpack->columns, 1), depth = constant_or(unpack->depth, 1);
    verify_last_panel(verifier, &unpack->from, unpack->tile, columns, depth);
    verify_last_panel(verifier, &unpack->to, unpack->tile, columns,
                      depth * codes_per_word(&unpack->from.format) /
                          unpack->tile.instruction->depth);
}

void verify_transpose(struct verifier *verifier, const struct transpose *transpose) {
    if (!verify_rows(verifier, transpose->from) || !verify_rows(verifier, transpose->to) ||
        !require_rule(verifier, transpose->rows && transpose->columns, "it lacks a count") ||
        !require_rule(verifier, transpose->element_bytes == 4 || transpose->element_bytes == 8,
                      "its elements are not of 4 or 8 bytes"))
        return;
    verify_write(verifier, transpose->to.buffer);
    int64_t height = constant_or(transpose->rows, 1), width = constant_or(transpose->columns, 1);
    verify_block(verifier, transpose->from, height, width, 8 * transpose->element_bytes);
    verify_block(verifier, transpose->to, width, height, 8 * transpose->element_bytes);
}

void verify_scan(struct verifier *verifier, const struct scan *scan) {
    int bits = dtype_table[scan->dtype].bits;
    if (!verify_rows(verifier, scan->tile) ||
        !require_rule(verifier, scan->rows && scan->columns, "it lacks a count") ||
        !require_rule(verifier, bits >= 32 && op_has(scan->combine, TRAIT_REDUCER),
                      "it needs a reduction's op, and elements of 4 or 8 bytes") ||
        !require_rule(verifier, scan->tile.buffer->space != SPACE_ARGUMENT,
                      "a tensor has no room for whole vectors"))
        return;
    verify_block(verifier, scan->tile, constant_or(scan->rows, 1), constant_or(scan->columns, 1),
                 bits);
}
