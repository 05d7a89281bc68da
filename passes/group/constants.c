// Finds the values that depend on constants alone, and chooses which of them to keep between runs.
//
// Their reductions, contractions and scatters always run once. Elementwise work is kept where
// varying work takes it up, if that saves anything. Otherwise it is left free, and the same
// question is asked of its operands.
#include "passes/group/grouping.h"

enum {
    TYPICAL_EXTENT = 1024 // stands for each symbol where sizes are compared
};

// ---- What is constant ---------------------------------------------------------------------------

static bool note_fixed(int symbol, void *is_fixed) {
    ((bool *)is_fixed)[symbol] = true;
    return false;
}

static bool is_unfixed(int symbol, void *is_fixed) {
    return !((const bool *)is_fixed)[symbol];
}

// A symbol varies like an input, unless it is in the shape of a constant one.
static bool *fixed_symbols(const struct graph *graph) {
    bool *is_fixed = NEW(graph->context, bool, graph->symbols.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const struct port *port = &graph->inputs.items[i];
        for (int axis = 0; port->constant && axis < port->node->rank; axis++)
            dim_find_symbol(port->node->shape[axis], note_fixed, is_fixed);
    }
    return is_fixed;
}

static bool attribute_varies(const struct attribute *attribute, bool *is_fixed) {
    for (size_t i = 0; attribute->kind == ATTRIBUTE_LIST && i < attribute->count; i++)
        if (attribute_varies(attribute->items[i], is_fixed))
            return true;
    return attribute->kind == ATTRIBUTE_DIM &&
           dim_find_symbol(attribute->dim, is_unfixed, is_fixed) >= 0;
}

static bool varies_by_itself(const struct graph *graph, const struct node *node, bool *is_fixed) {
    if (node->op == OP_INPUT)
        return !graph->inputs.items[node_integer(node, 0)].constant;
    for (int i = 0; i < OP_MAX_ATTRIBUTES; i++)
        if (node->attributes[i] && attribute_varies(node->attributes[i], is_fixed))
            return true;
    return false;
}

bool *find_constants(const struct graph *graph) {
    bool *is_constant = NEW(graph->context, bool, graph->node_count);
    bool *is_fixed = fixed_symbols(graph);
    node_list order = graph_order(graph->context, graph);
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        is_constant[node->id] = !varies_by_itself(graph, node, is_fixed);
        for (int j = 0; j < source_count(node); j++)
            is_constant[node->id] &= is_constant[node->operands[j]->id];
    }
    return is_constant;
}

bool copy_constant_outputs(struct plan *plan, const bool *is_constant) {
    struct context *context = plan->graph->context;
    for (int i = 0; i < plan->destinations.count; i++) {
        struct node **node = &plan->destinations.items[i].node;
        if (!is_constant[(*node)->id])
            continue;
        const struct attribute *same[OP_MAX_ATTRIBUTES] = {
            attribute_dtype(context, (*node)->dtype)};
        *node = graph_node(plan->graph, OP_CAST, node, 1, same);
        if (!*node)
            return false;
    }
    return true;
}

// A chain computes its region as a whole, so one varying value in it makes all of it vary.
static bool spread_variation(struct grouping *grouping) {
    bool changed = false;
    for (int i = 0; i < grouping->order.count; i++) {
        const struct node *node = grouping->order.items[i];
        struct value_state *value = value_of(grouping, node);
        for (int j = 0; j < source_count(node); j++)
            value->is_constant &= value_of(grouping, node->operands[j])->is_constant;
        const struct score_region *region = value->is_constant ? NULL : value->region;
        if (!region || value->region->varies)
            continue;
        value->region->varies = true;
        for (int j = 0; j < region->nodes.count; j++) {
            struct value_state *member = value_of(grouping, region->nodes.items[j]);
            changed |= member->region == region && member->is_constant;
            member->is_constant &= member->region != region;
        }
    }
    return changed;
}

// ---- What is kept -------------------------------------------------------------------------------

// The use that varying work makes of a value. A greater one overrides a lesser.
enum use {
    USE_NONE,
    USE_PROLOGUE, // its user packs it, copies it or picks from it, and a kept copy would be a
                  // second
    USE_DIRECT,
};

// What leads to a constant value from its sources, which are leaves and accumulations.
struct recipe {
    double source_bits; // of the largest source
    // These look no further than a broadcast, beneath which less can be kept.
    bool computes, is_costly, accumulates;
    enum use use;
};

struct hoisting {
    struct grouping *grouping;
    struct recipe *recipes; // by id
    int64_t *symbols;
};

static double bits_of(const struct hoisting *hoisting, const struct node *node) {
    double bits = dtype_table[node->dtype].bits;
    for (int axis = 0; axis < node->rank; axis++) {
        int64_t extent = 0;
        bits *= (double)(dim_evaluate(node->shape[axis], hoisting->symbols, &extent) ? extent
                                                                                     : INT64_MAX);
    }
    return bits;
}

static bool replicates(const struct node *node) {
    return node->op == OP_BROADCAST || node->op == OP_REPEAT;
}

// Whether keeping its operand is as good, and no larger.
static bool adds_nothing(const struct node *node) {
    if (node->op == OP_CAST)
        return dtype_table[node->dtype].bits > dtype_table[node->operands[0]->dtype].bits ||
               node->dtype == node->operands[0]->dtype;
    return node_class(node) == CLASS_VIEW && node->op != OP_CONCAT && node->op != OP_SLICE;
}

static struct recipe recipe_of(const struct hoisting *hoisting, const struct node *node) {
    if (node_class(node) == CLASS_LEAF || accumulates(node)) {
        // Positions and scalars cost no reads, and schedules learn from seeing work on them.
        bool is_read = accumulates(node) || (node->op != OP_IOTA && node->rank > 0);
        return (struct recipe){is_read ? bits_of(hoisting, node) : 0,
                               .accumulates = accumulates(node)};
    }
    struct recipe recipe = {.computes = !adds_nothing(node) && node->op != OP_SLICE,
                            .is_costly = op_has(node->op, TRAIT_COSTLY)};
    for (int i = 0; i < source_count(node); i++) {
        const struct recipe *operand = &hoisting->recipes[node->operands[i]->id];
        if (node->op == OP_CONCAT)
            recipe.source_bits += operand->source_bits;
        else if (operand->source_bits > recipe.source_bits)
            recipe.source_bits = operand->source_bits;
        if (replicates(node))
            continue;
        recipe.computes |= operand->computes;
        recipe.is_costly |= operand->is_costly;
        recipe.accumulates |= operand->accumulates;
    }
    return recipe;
}

static bool is_worth_keeping(const struct hoisting *hoisting, const struct node *node) {
    const struct recipe *recipe = &hoisting->recipes[node->id];
    if (!recipe->computes || adds_nothing(node) || value_of(hoisting->grouping, node)->stays_free)
        return false;
    if (recipe->use == USE_DIRECT && recipe->is_costly)
        return true;
    // A kernel computes a scalar once anyway.
    bool saves = recipe->accumulates || (recipe->use == USE_DIRECT && node->rank > 0);
    return saves && bits_of(hoisting, node) <= recipe->source_bits;
}

static enum use use_of_operand(const struct hoisting *hoisting, const struct node *user, int i) {
    const struct value_state *value = value_of(hoisting->grouping, user);
    enum use own = hoisting->recipes[user->id].use;
    if (is_product(user) || (user->op == OP_GATHER && i == 0 && !value->is_constant))
        return USE_PROLOGUE;
    if (value->is_constant || (node_class(user) == CLASS_VIEW && own != USE_NONE))
        return own;
    bool is_copy = user->op == OP_CAST && user->dtype == user->operands[0]->dtype;
    return is_copy && !hoisting->recipes[user->operands[0]->id].is_costly ? USE_PROLOGUE
                                                                          : USE_DIRECT;
}

// True if varying work computes `node`, and so uses its operands.
static bool decide(struct hoisting *hoisting, const struct node *node) {
    struct value_state *value = value_of(hoisting->grouping, node);
    if (!value->is_constant)
        return true;
    if (hoisting->recipes[node->id].use == USE_NONE || accumulates(node))
        return false;
    value->is_kept = value->has_barrier || is_worth_keeping(hoisting, node);
    value->is_left_free = !value->is_kept;
    return value->is_left_free;
}

void choose_kept_constants(struct grouping *grouping) {
    const struct graph *graph = grouping->graph;
    node_list order = grouping->order;
    while (spread_variation(grouping))
        continue;
    struct hoisting hoisting = {grouping, NEW(grouping->context, struct recipe, graph->node_count),
                                NEW(grouping->context, int64_t, graph->symbols.count)};
    for (int i = 0; i < graph->symbols.count; i++)
        hoisting.symbols[i] = TYPICAL_EXTENT;
    for (int i = 0; i < order.count; i++)
        if (value_of(grouping, order.items[i])->is_constant)
            hoisting.recipes[order.items[i]->id] = recipe_of(&hoisting, order.items[i]);
    for (int i = order.count - 1; i >= 0; i--) {
        const struct node *node = order.items[i];
        for (int j = 0, count = decide(&hoisting, node) ? source_count(node) : 0; j < count; j++) {
            enum use *use = &hoisting.recipes[node->operands[j]->id].use;
            enum use made = use_of_operand(&hoisting, node, j);
            *use = made > *use ? made : *use;
        }
    }
}
