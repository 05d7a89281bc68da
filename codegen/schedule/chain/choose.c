// A chain's plan. Its fields are those of a product's, with the queries as the rows and the keys as
// the columns, and are forced in the same way.
#include "codegen/schedule/chain/chain.h"

#include <inttypes.h>

enum {
    // A tile has this many register tiles of queries and about this many keys, so that little is
    // wasted at the edges of a sequence or a mask. From LONG_SIDE on, the target's may be larger.
    QUERY_TILES = 8,
    TILE_KEYS = 64,
    LONG_SIDE = 768,
    CHUNK_TILES = 8,
    // Past this depth or width, the tiles are those of a large product, and B goes through L2.
    SHALLOW_DEPTH = 256,
    DEEP_QUERIES = 264,
    DEEP_KEYS = 192,
    DEEP_CHUNK_TILES = 2,
    DEPTH_UNIT = 64,
    SHARE_WORK = 1 << 18,
    // Keys are split when there are few rows, few of them in all, and enough keys to share.
    SPLIT_QUERIES = 16,
    SPLIT_HEADS = 8,
    SPLIT_BATCH = 64,
    SPLIT_KEYS = 1024,
};

struct extents {
    const struct dim *batch, *queries, *keys;
    int64_t depth; // the longest depth or width that is a constant
};

static int64_t rounded_up(int64_t value, int64_t unit) {
    return (value + unit - 1) / unit * unit;
}

static int64_t longest_depth(const struct lowering *lowering) {
    int64_t longest = 0;
    for (int i = 0; i < lowering->kernel->members.count; i++) {
        const struct member *member = &lowering->kernel->members.items[i];
        if (member->role != MEMBER_PRODUCT && member->role != MEMBER_CONSUMER)
            continue;
        struct contraction contraction = contraction_of(member->node);
        axis_set free =
            member->role == MEMBER_PRODUCT
                ? contraction.summed
                : all_axes(member->node->rank) & ~contraction.in_operand[member->operand];
        const struct dim *depth = axes_of(lowering->builder, contraction.extents, free).extent;
        if (dim_is_constant(depth) && depth->constant > longest)
            longest = depth->constant;
    }
    return longest;
}

static void choose_registers(struct chain_plan *plan, const struct lowering *lowering,
                             const struct plan_request *request) {
    const struct target *target = lowering->builder->target;
    enum dtype left = DTYPE_F32, right = DTYPE_F32;
    for (int i = lowering->kernel->members.count - 1; i >= 0; i--) {
        const struct member *member = &lowering->kernel->members.items[i];
        if (member->role == MEMBER_PRODUCT) {
            left = member->node->operands[0]->dtype;
            right = member->node->operands[1]->dtype;
        }
    }
    plan->best = best_instruction(target, left, right);
    plan->tile = requested_tile(
        request, tile_for(target, requested_instruction(request, target, left, right, false)));
}

struct register_tile registers_for(const struct chain *chain, enum dtype left, enum dtype right) {
    const struct target *target = chain->builder->target;
    const struct instruction *best = best_instruction(target, left, right);
    bool suits = best == chain->plan.best &&
                 instruction_multiplies(chain->plan.tile.instruction, left, right);
    return suits ? chain->plan.tile : tile_for(target, best);
}

// Such a chain is better shared out by keys, which each share of its queries would read again.
static bool suits_segments(const struct kernel *kernel, struct extents extents, int64_t height) {
    int results = 0;
    for (int i = 0; i < kernel->members.count; i++)
        results += kernel->members.items[i].role == MEMBER_CONSUMER;
    if (extents.depth > SHALLOW_DEPTH && is_at_most(extents.batch, 1))
        return true; // as a vocabulary is: its tall blocks of queries are few
    bool is_short = is_at_most(extents.queries, SPLIT_QUERIES) ||
                    (results <= 1 && is_at_most(extents.batch, SPLIT_HEADS - 1));
    return is_short && is_at_most(extents.queries, height) && !has_role(kernel, MEMBER_SUM) &&
           !is_at_most(extents.keys, SPLIT_KEYS - 1) &&
           (!dim_is_constant(extents.batch) || extents.batch->constant < SPLIT_BATCH);
}

// A mask of positions, such as a window, may leave each row only a few keys.
static bool uses_positions(const struct lowering *lowering) {
    node_list computed =
        kernel_footprint(lowering->builder->context, lowering->memory->plan, lowering->kernel)
            .computed;
    for (int i = 0; i < computed.count; i++)
        if (op_has(computed.items[i]->op, TRAIT_PREDICATE) &&
            dtype_is(computed.items[i]->operands[0]->dtype, FAMILY_INTEGER))
            return true;
    return false;
}

static bool is_long(const struct dim *extent) {
    return dim_is_constant(extent) && extent->constant >= LONG_SIDE;
}

// Blocks are whole register tiles both ways, and an even number of steps of a depth.
static void choose_blocks(struct chain_plan *plan, const struct lowering *lowering,
                          const struct plan_request *request, struct extents extents) {
    const struct target *target = lowering->builder->target;
    struct register_tile tile =
        plan->tile.instruction->matrix == MATRIX_NONE
            ? plan->tile
            : tile_for(target, best_instruction(target, DTYPE_F32, DTYPE_F32));
    int64_t size[] = {(int64_t)QUERY_TILES * tile.rows, TILE_KEYS, 0};
    if (is_long(extents.queries) && is_long(extents.keys)) {
        size[0] = uses_positions(lowering) ? size[0] : target->tuning->chain_queries;
        size[1] = target->tuning->chain_keys;
    }
    bool is_deep = extents.depth > SHALLOW_DEPTH && plan->algorithm == ALGORITHM_GEMM;
    if (is_deep) {
        size[0] = DEEP_QUERIES;
        size[1] = DEEP_KEYS;
    }
    size[2] = (is_deep ? DEEP_CHUNK_TILES : CHUNK_TILES) * size[1];
    requested_sizes(request, FIELD_BLOCK, size, COUNT_OF(size));
    bool suits = suits_segments(lowering->kernel, extents, size[0]);
    plan->split = requested_word(request, FIELD_SPLIT, suits ? SPLIT_COLUMNS : SPLIT_ROWS);
    require_possible(request, FIELD_SPLIT, plan->split != SPLIT_DEPTH, "expected rows or columns");
    if (dim_is_constant(extents.queries) && extents.queries->constant > 0) {
        int64_t queries = extents.queries->constant, count = (queries + size[0] - 1) / size[0];
        if (count == 1 && is_at_most(extents.batch, 1) && queries > SPLIT_QUERIES &&
            plan->split == SPLIT_ROWS)
            count = 2;
        size[0] = (queries + count - 1) / count;
    }
    plan->block_queries = rounded_up(size[0], 2 * (int64_t)tile.rows);
    plan->block_keys = rounded_up(size[1], (int64_t)tile.vectors * target_lanes(target));
    plan->chunk_keys = rounded_up(size[2], plan->block_keys);
    if (is_deep) {
        int64_t most = target->l2_bytes / 2 / (DEEP_KEYS * (int64_t)sizeof(float));
        int64_t count = (extents.depth + most - 1) / most;
        plan->block_depth = rounded_up((extents.depth + count - 1) / count, DEPTH_UNIT);
    }
    plan->share_work = request->values[FIELD_BLOCK] ? 1 : SHARE_WORK;
}

struct chain_plan choose_chain_plan(const struct lowering *lowering) {
    struct builder *builder = lowering->builder;
    const struct kernel *kernel = lowering->kernel;
    struct plan_request request =
        plan_request_for(builder->context, lowering->memory->options.plan, kernel);
    for (int field = 0; field < FIELD_COUNT; field++)
        require_possible(&request, field,
                         field == FIELD_ALGORITHM || field == FIELD_INSTRUCTION ||
                             field == FIELD_TILE || field == FIELD_SPLIT || field == FIELD_BLOCK,
                         "its fields are algorithm, instruction, tile, split and block");
    struct extents extents = {axes_of(builder, kernel->shape, batch_axes(kernel)).extent,
                              axes_of(builder, kernel->shape, kernel->queries).extent,
                              axes_of(builder, kernel->shape, kernel->inner).extent,
                              longest_depth(lowering)};
    bool is_short = is_at_most(extents.queries, GEMV_ROWS) && extents.queries->constant > 0;
    struct chain_plan plan = {
        requested_word(&request, FIELD_ALGORITHM, is_short ? ALGORITHM_GEMV : ALGORITHM_GEMM)};
    choose_registers(&plan, lowering, &request);
    require_possible(&request, FIELD_ALGORITHM, is_short || plan.algorithm == ALGORITHM_GEMM,
                     "it needs a constant number of rows, at most 4");
    choose_blocks(&plan, lowering, &request, extents);
    require_possible(&request, FIELD_BLOCK,
                     plan.algorithm == ALGORITHM_GEMM ||
                         is_at_most(extents.queries, plan.block_queries),
                     "a gemv takes all its rows at once");
    return plan;
}

const char *chain_plan_text(struct context *context, const struct chain_plan *plan) {
    return formatted(
        context,
        "algorithm=%s instruction=%s tile=%dx%d split=%s block=%" PRId64 "x%" PRId64 "x%" PRId64,
        plan_fields[FIELD_ALGORITHM].words[plan->algorithm], plan->tile.instruction->name,
        plan->tile.rows, plan->tile.vectors, plan_fields[FIELD_SPLIT].words[plan->split],
        plan->block_queries, plan->block_keys, plan->chunk_keys);
}
