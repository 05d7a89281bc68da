// Packing a constant right operand once, in a step of its own.
#include "codegen/schedule/product/product.h"

enum {
    TASK_DEPTH = 1024
};

static bool is_constant(const struct lowering *lowering, const struct buffer *buffer) {
    const struct memory *memory = lowering->memory;
    const struct storage *storage =
        &memory->schedule->storages.items[lowering->step.arguments.items[buffer->argument]];
    return storage->kind == STORAGE_CONSTANT || storage->kind == STORAGE_PREPARED ||
           (storage->kind == STORAGE_INPUT &&
            memory->plan->graph->inputs.items[storage->port].constant);
}

bool is_preparable(const struct product *product, const struct expr *value) {
    const struct lowering *lowering = product->lowering;
    if (!lowering->memory->options.pack_constants || lowering->step.prepares)
        return false;
    expr_list parts = value ? exprs_below(product->builder->context, &value, 1) : (expr_list){0};
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->kind == EXPR_LOAD && !is_constant(lowering, parts.items[i]->buffer))
            return false;
    return true;
}

// The panels of the right operand for the current batch, in a prepared storage.
static struct panels prepared_panels(const struct product *product, int *storage) {
    struct builder *builder = product->builder;
    const struct dim *each = NULL;
    struct panels panels =
        lay_out_right(product, product->columns.extent, product->depth.extent, &each);
    const struct dim *bytes =
        dim_scale(builder->context, times(builder, each, product->batch.extent),
                  dtype_table[product->plan.tile.instruction->sum].bits / 8);
    if (*storage < 0)
        *storage = add_storage(product->lowering->memory,
                               (struct storage){.kind = STORAGE_PREPARED, .bytes = bytes});
    panels.matrix.buffer = storage_buffer(product->lowering, *storage);
    panels.matrix.index = index_scale(builder->pool, product->batch_index, each);
    return panels;
}

struct panels prepare_right(const struct product *user) {
    struct lowering *lowering = begin_step(user->lowering->memory, user->lowering->kernel, "pack");
    struct builder *builder = lowering->builder;
    struct product product = *user;
    product.lowering = lowering;
    product.builder = builder;
    arrange_right(&product, user->plan.right, user->depth_side);
    int storage = -1;
    struct panels panels = prepared_panels(&product, &storage);
    const struct dim *width = fixed(builder, tile_width(product.plan.tile));
    const struct dim *deep =
        dim_round_up(builder->context, fixed(builder, TASK_DEPTH), depth_unit(&product));
    const struct dim *counts[] = {product.batch.extent,
                                  blocks_of(builder, product.columns.extent, width),
                                  blocks_of(builder, product.depth.extent, deep)};
    const struct expr *indices[3];
    begin_grid(builder, counts, 3, times(builder, width, deep), indices);
    enter_let(builder, product.batch_index, indices[0]);
    struct factor block = {NULL, block_span(builder, product.column, indices[1], width),
                           block_span(builder, product.step, indices[2], deep)};
    pack_right_block(&product, block,
                     right_from(&product, panels, block.across.begin, block.depth.begin));
    lowering->step.prepares = true;
    end_step(lowering);
    return prepared_panels(user, &storage);
}
