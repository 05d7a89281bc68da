// Packing a constant right operand once, in a step of its own.
#include "codegen/schedule/matmul/matmul.h"

enum {
    TASK_DEPTH = 1024
};

static bool is_constant(const struct matmul *matmul, const struct expr *value) {
    const struct lowering *lowering = matmul->lowering;
    if (value->kind == EXPR_APPLY && value->op == OP_CAST)
        value = value->operands[0];
    if (!is_plain_load(value))
        return false;
    const struct storage *storage =
        &lowering->memory->schedule->storages
             .items[lowering->step.arguments.items[value->buffer->argument]];
    expr_list parts = exprs_below(matmul->builder->context, value->operands, 1);
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->kind == EXPR_LOAD)
            return false;
    return storage->kind == STORAGE_CONSTANT ||
           (storage->kind == STORAGE_INPUT &&
            lowering->memory->plan->graph->inputs.items[storage->port].constant);
}

// The panels of the right operand for the current batch, in a prepared storage.
static struct panels prepared_panels(const struct matmul *matmul, int *storage) {
    struct builder *builder = matmul->builder;
    struct panels panels =
        lay_out_panels(builder, matmul->kind, matmul->columns.extent, matmul->depth.extent);
    const struct dim *each = panel_elements(builder, matmul->kind, panels, matmul->columns.extent);
    const struct dim *bytes =
        dim_scale(builder->context, times(builder, each, matmul->batch.extent),
                  dtype_table[mma_element(matmul->kind)].bits / 8);
    if (*storage < 0)
        *storage = add_storage(matmul->lowering->memory,
                               (struct storage){.kind = STORAGE_PREPARED, .bytes = bytes});
    panels.matrix.buffer = storage_buffer(matmul->lowering, *storage);
    panels.matrix.index = index_scale(builder->pool, matmul->batch_index, each);
    return panels;
}

bool can_prepare_right(const struct matmul *matmul) {
    return matmul->lowering->memory->pack_constants && !matmul->streamed &&
           is_constant(matmul, matmul->right_value);
}

void prepare_right(struct matmul *user) {
    struct lowering *lowering = begin_step(user->lowering->memory, user->lowering->kernel, "pack");
    struct builder *builder = lowering->builder;
    struct matmul matmul = *user;
    matmul.lowering = lowering;
    matmul.builder = builder;
    span_labels(&matmul);
    matmul.right_value = lower_factor(lowering, matmul.product->node, matmul.right, &matmul.point);
    int storage = -1;
    struct panels panels = prepared_panels(&matmul, &storage);
    const struct dim *width = fixed(builder, panel_width(builder->target, matmul.kind));
    const struct dim *deep = fixed(builder, TASK_DEPTH);
    const struct dim *counts[] = {matmul.batch.extent,
                                  blocks_of(builder, matmul.columns.extent, width),
                                  blocks_of(builder, matmul.depth.extent, deep)};
    const struct expr *indices[3];
    begin_grid(builder, counts, 3, times(builder, width, deep), indices);
    enter_let(builder, matmul.batch_index, indices[0]);
    struct factor right = {matmul.right_value,
                           block_span(builder, matmul.column, indices[1], width),
                           block_span(builder, matmul.step, indices[2], deep)};
    pack_right(builder, matmul.kind, right,
               panels_from(builder, matmul.kind, panels, right.across.begin, right.depth.begin));
    lowering->step.prepares = true;
    end_step(lowering);
    user->prepared = prepared_panels(user, &storage);
}
