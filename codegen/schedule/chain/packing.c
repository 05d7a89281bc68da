// The operands that have the keys, as panels. Every block of queries needs them again, so they are
// kept. A thread packs a block of keys when it first meets it. Where several tasks would each pack
// the same head, an earlier phase packs it once for them all.
#include "codegen/schedule/chain/chain.h"

enum {
    MANY_KEYS = 2048
};

struct factor key_factor(struct chain *chain, const struct chain_contraction *contraction,
                         struct span free) {
    return contraction->kind == SCORES
               ? (struct factor){contraction->key_operand, chain->key, free}
               : (struct factor){contraction->key_operand, free, chain->key};
}

static struct factor whole_factor(struct chain *chain,
                                  const struct chain_contraction *contraction) {
    return key_factor(chain, contraction, whole_span(chain->builder, contraction->free));
}

// One that needs no transposing is cheap to pack again, so a backward pass over many keys spends no
// memory on it. Nor is a deep one worth a copy of the whole, since its blocks of queries are tall.
static bool is_kept(struct chain *chain, const struct chain_contraction *contraction) {
    struct panels panels;
    if (!contraction->key_operand || contraction->sweep < 0 || is_at_most(chain->query_blocks, 1) ||
        is_as_if_packed(chain->builder, packing_of(contraction->registers),
                        whole_factor(chain, contraction), &panels))
        return false;
    if (chain->plan.block_depth)
        return chain->grid.owns_keys;
    return contraction->kind == SCORES || !has_key_sums(chain) ||
           is_at_most(chain->keys.extent, MANY_KEYS - 1);
}

static const struct dim *is_shared(const struct chain *chain) {
    return dim_equals(chain->grid.key_parts, 1) ? are_several(chain, chain->grid.parts)
                                                : fixed(chain->builder, 0);
}

// The task's blocks, and the place of the current one among them.
static const struct dim *slot_count(const struct chain *chain) {
    return blocks_of(chain->builder, chain->key_blocks, chain->grid.key_parts);
}

static const struct expr *current_slot(const struct chain *chain) {
    return index_quotient(chain->builder->pool, chain->key_block, chain->grid.key_parts);
}

static void add_room(struct chain *chain, struct chain_contraction *contraction) {
    struct builder *builder = chain->builder;
    struct packing packing = packing_of(contraction->registers);
    struct factor factor = whole_factor(chain, contraction);
    const struct dim *columns = span_capacity(builder, factor.across);
    struct panels panels =
        lay_out_panels(builder, packing, columns, span_capacity(builder, factor.depth));
    const struct dim *block = panel_elements(builder, packing, panels, columns);
    const struct dim *head = times(builder, block, slot_count(chain));
    axis_set axes = batch_axes_of(chain, contraction->key_operand);
    panels.matrix.buffer = add_shareable(builder, "keys", packing.element, head, is_shared(chain),
                                         batch_count(chain, axes));
    panels.matrix.index =
        index_step(builder->pool, index_scale(builder->pool, current_slot(chain), block),
                   batch_position(chain, axes), times(builder, head, is_shared(chain)));
    contraction->packed = panels;
    contraction->is_packed =
        add_scratch(builder, SPACE_LOCAL, "is_packed", DTYPE_BOOL, slot_count(chain));
}

static void pack_block(struct chain *chain, const struct chain_contraction *contraction) {
    pack_right(chain->builder, packing_of(contraction->registers), whole_factor(chain, contraction),
               contraction->packed);
}

static void pack_together(struct chain *chain, axis_set axes) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct dim *counts[] = {times(builder, is_shared(chain), batch_count(chain, axes)),
                                  chain->key_blocks};
    const struct expr *indices[2];
    begin_grid(builder, counts, 2, times(builder, chain->block_keys, chain->block_keys), indices);
    enter_position(chain, axes, indices[0]);
    enter_let(builder, chain->key_block, indices[1]);
    statement_list *block = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (!each->is_packed)
            continue;
        axis_set others = axes & ~batch_axes_of(chain, each->key_operand);
        enter_if(builder,
                 expr_binary(pool, OP_LE, batch_position(chain, others), index_constant(pool, 0)));
        pack_block(chain, each);
        builder->body = block;
    }
}

void keep_key_panels(struct chain *chain) {
    axis_set axes = 0;
    bool keeps = false;
    EACH_CONTRACTION(each, chain) {
        if (!is_kept(chain, each))
            continue;
        add_room(chain, each);
        axes |= batch_axes_of(chain, each->key_operand);
        keeps = true;
    }
    if (keeps && !dim_equals(is_shared(chain), 0))
        pack_together(chain, axes);
}

void forget_key_panels(struct chain *chain, bool along_summed) {
    struct expr_pool *pool = chain->builder->pool;
    const struct expr *zero = index_constant(pool, 0);
    EACH_CONTRACTION(each, chain) {
        if (each->is_packed &&
            along_summed == ((batch_axes_of(chain, each->key_operand) & chain->summed) != 0))
            add_fill(chain->builder, each->is_packed, zero, index_dim(pool, slot_count(chain)),
                     expr_binary(pool, OP_LT, zero, index_dim(pool, is_shared(chain))));
    }
}

struct panels key_panels(struct chain *chain, const struct chain_contraction *contraction,
                         struct span free) {
    struct builder *builder = chain->builder;
    struct packing packing = packing_of(contraction->registers);
    if (!contraction->is_packed)
        return stage_right(builder, packing, key_factor(chain, contraction, free));
    const struct expr *is_packed =
        expr_load(builder->pool, DTYPE_BOOL, contraction->is_packed, current_slot(chain), NULL);
    statement_list *outside = builder->body;
    enter_if(builder, expr_unary(builder->pool, OP_NOT, is_packed));
    pack_block(chain, contraction);
    assign(builder, is_packed, expr_bool(builder->pool, true));
    builder->body = outside;
    const struct expr *zero = index_constant(builder->pool, 0);
    bool is_depth = contraction->kind == SCORES;
    return panels_from(builder, packing, contraction->packed, is_depth ? zero : free.begin,
                       is_depth ? free.begin : zero);
}
