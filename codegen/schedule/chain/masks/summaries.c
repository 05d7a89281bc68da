// Tables of a value's least or greatest element in each range of keys. A table has a row for each
// position along the batch axes that the value has, and for each block of queries if it varies with
// them. A row holds each level in turn. The first chain that needs a table fills it, and any later
// one finds it by the value's expression.
#include "codegen/schedule/chain/chain.h"

enum {
    ELEMENT_COST = 4 // for each key, in scalar operations
};

static bool by_query(const struct chain *chain, const struct expr *value) {
    return expr_uses(chain->builder->context, value, chain->query.variable);
}

static const struct dim *row_blocks(const struct chain *chain, const struct expr *value) {
    return by_query(chain, value) ? chain->query_blocks : fixed(chain->builder, 1);
}

static const struct dim *row_count(const struct chain *chain, const struct expr *value) {
    return times(chain->builder, batch_count(chain, batch_axes_of(chain, value)),
                 row_blocks(chain, value));
}

static const struct dim *level_offset(const struct chain *chain, int level) {
    const struct dim *offset = fixed(chain->builder, 0);
    for (int i = 0; i < level; i++)
        offset = dim_add(chain->builder->context, offset, chain->mask.levels[i].count);
    return offset;
}

static const struct expr *entry(struct chain *chain, const struct summary *summary, int level) {
    struct expr_pool *pool = chain->builder->pool;
    const struct expr *row = batch_position(chain, batch_axes_of(chain, summary->value));
    if (by_query(chain, summary->value))
        row = index_step(pool, chain->query_block, row, chain->query_blocks);
    const struct expr *place = index_add(pool, index_dim(pool, level_offset(chain, level)),
                                         chain->mask.levels[level].range);
    return expr_load(pool, summary->value->dtype, summary->table,
                     index_step(pool, place, row, level_offset(chain, chain->mask.level_count)),
                     NULL);
}

// ---- Finding a table again ----------------------------------------------------------------------

static void describe_number(struct chain *chain, struct text *key, int64_t number) {
    append_bytes(chain->builder->context, key, &number, sizeof number);
}

// What a variable or a buffer is, in terms that mean the same in every chain.
static int64_t role_of(struct chain *chain, const struct expr *expr, axis_set axes) {
    if (expr->kind == EXPR_LOAD)
        return chain->lowering->step.arguments.items[expr->buffer->argument];
    if (expr == chain->query.variable || expr == chain->key.variable)
        return expr == chain->key.variable ? -1 : -2;
    for (int axis = 0, earlier = 0; axis < chain->kernel->rank; earlier += has_axis(axes, axis++))
        if (has_axis(axes, axis) && chain->point.at[axis] == expr)
            return earlier;
    return expr->value.integer;
}

static struct text describe(struct chain *chain, const struct expr *value, enum op combine) {
    struct context *context = chain->builder->context;
    struct text key = {0};
    const int64_t settings[] = {combine, chain->plan.block_keys,
                                by_query(chain, value) ? chain->plan.block_queries : 0,
                                chain->kernel->prepares ? chain->kernel->position : -1};
    append_bytes(context, &key, settings, sizeof settings);
    expr_list parts = exprs_below(context, &value, 1);
    axis_set axes = batch_axes_of(chain, value);
    int *places = NEW(context, int, value->id + 1);
    for (int i = 0; i < parts.count; i++) {
        const struct expr *part = parts.items[i];
        const int64_t head[] = {
            part->kind,          part->dtype,         part->op,
            (intptr_t)part->dim, part->operand_count, role_of(chain, part, axes)};
        append_bytes(context, &key, head, sizeof head);
        for (int j = 0; j < part->operand_count; j++) {
            describe_number(chain, &key, places[part->operands[j]->id]);
            describe_number(chain, &key, part->coefficients ? (intptr_t)part->coefficients[j] : 0);
        }
        places[part->id] = i;
    }
    return key;
}

static struct summary find_summary(struct chain *chain, const struct expr *value, enum op combine) {
    struct builder *builder = chain->builder;
    struct memory *memory = chain->lowering->memory;
    struct text key = describe(chain, value, combine);
    void **slot = table_slot(builder->context, &memory->summaries, key.bytes, key.length);
    bool is_new = !*slot;
    if (is_new) {
        const struct dim *entries =
            times(builder, row_count(chain, value), level_offset(chain, chain->mask.level_count));
        const struct dim *bytes =
            dim_scale(builder->context, entries, dtype_table[value->dtype].bits / 8);
        int storage = add_storage(memory, (struct storage){STORAGE_TEMPORARY, .bytes = bytes});
        *slot = duplicate(builder->context, &storage, sizeof storage);
    }
    return (struct summary){value, combine, storage_buffer(chain->lowering, *(int *)*slot), is_new};
}

const struct expr *summary_of(struct chain *chain, const struct expr *value, enum op combine,
                              int level) {
    struct mask *mask = &chain->mask;
    int i = 0;
    while (i < mask->summaries.count &&
           (mask->summaries.items[i].value != value || mask->summaries.items[i].combine != combine))
        i++;
    if (i == mask->summaries.count)
        PUSH(chain->builder->context, mask->summaries, find_summary(chain, value, combine));
    return entry(chain, &mask->summaries.items[i], level);
}

// ---- Filling one --------------------------------------------------------------------------------

// The last row settles most open tiles, so a bias that closes nothing is hardly read.
void probe_tile(struct chain *chain, const struct expr *place, const struct expr *value) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    statement_list *outside = builder->body;
    assign(builder, place, identity_of(builder, OP_MAX, value->dtype));
    const struct expr *probe = expr_variable(pool, "probe", fixed(builder, 2));
    enter_loop(builder, probe);
    enter_if(builder, closes(builder, place, value));
    const struct expr *count =
        expr_select(pool, expr_binary(pool, OP_LE, probe, index_constant(pool, 0)),
                    index_constant(pool, 1), chain->query.count);
    const struct expr *end = index_add(pool, chain->query.begin, chain->query.count);
    add_store(builder, (struct span){chain->query.variable, index_sub(pool, end, count), count},
              chain->key, combination(place, OP_MAX, value));
    builder->body = outside;
}

static void reduce_into(struct chain *chain, const struct summary *summary, int level,
                        struct span span, const struct expr *value) {
    struct builder *builder = chain->builder;
    const struct expr *place = entry(chain, summary, level);
    assign(builder, place, identity_of(builder, summary->combine, value->dtype));
    add_store(builder, single_span(builder), span, combination(place, summary->combine, value));
}

// Every chain has the code, so that equal layers are one kernel, but only the first runs it.
static void fill_table(struct chain *chain, const struct summary *summary) {
    struct builder *builder = chain->builder;
    const struct expr *value = summary->value, *indices[2];
    axis_set axes = batch_axes_of(chain, value);
    const struct dim *counts[] = {batch_count(chain, axes), row_blocks(chain, value)};
    begin_grid(builder, counts, 2, dim_scale(builder->context, chain->keys.extent, ELEMENT_COST),
               indices);
    repeat_phase(builder, fixed(builder, summary->is_new));
    enter_position(chain, axes, indices[0]);
    if (by_query(chain, value))
        enter_let(builder, chain->query_block, indices[1]);
    statement_list *row = builder->body;
    for (int level = 0; level < chain->mask.level_count; level++) {
        enter_loop(builder, chain->mask.levels[level].range);
        if (level > 0)
            reduce_into(chain, summary, level, inner_ranges(chain, level),
                        entry(chain, summary, level - 1));
        else if (by_query(chain, value))
            probe_tile(chain, entry(chain, summary, 0), value);
        else
            reduce_into(chain, summary, 0, chain->key, value);
        builder->body = row;
    }
}

void add_summaries(struct chain *chain) {
    for (int i = 0; i < chain->mask.summaries.count; i++)
        fill_table(chain, &chain->mask.summaries.items[i]);
}
