// What a forward pass saves for its backward pass: the cut of the joint graph with the fewest
// bytes. Elementwise work is free to repeat, and contractions and reductions are not. Attention's
// scores are the exception, so no cut passes through a score, a probability or a mask.
#include "passes/autodiff/joint.h"
#include "passes/autodiff/min_cut.h"

#include <math.h>

enum {
    // A value is not computed again from more saved tensors of its own size than this. Otherwise a
    // residual stream would be rebuilt from the first layer on.
    MOST_SOURCES = 2,
    TYPICAL_EXTENT = 512,
    LAST_RESORT = 1000, // multiplies the cost of what a checkpoint should not save
};

static const double prohibitive_cost = 1e30;

struct facts {
    double elements;
    bool is_generated;  // cheap work makes it of the inputs, as it does masks and position biases
    bool is_repeatable; // the backward pass may compute it
    bool is_batch_operand; // cheap work that keeps its size leads to a batched product
    bool owns_sources;     // they lead to nothing else, so saving this in their place loses nothing
    int uses;              // by the forward pass
    int source_count;
    int sources[MOST_SOURCES + 1]; // what it would be computed from, of at least its own size
};

struct saver {
    struct joint *joint;
    struct context *context;
    joint_list forward;
    struct facts *facts; // by position
};

void add_joint_value(struct joint *joint, struct joint_value *value) {
    for (int i = 0; i < value->operands.count; i++)
        value->traits |= value->operands.items[i]->traits & (JOINT_BACKWARD | JOINT_INCOMING);
    value->traits |= has_trait(value, JOINT_INCOMING) ? JOINT_BACKWARD : 0;
    value->position = joint->values.count;
    PUSH(joint->graph->context, joint->values, value);
}

static struct facts *facts_of(const struct saver *saver, const struct joint_value *value) {
    return &saver->facts[value->position];
}

// ---- What may be repeated -----------------------------------------------------------------------

// The contraction or reduction in its body that gives scores, or NULL.
static const struct node *scores_in(const struct joint *joint, const struct joint_value *value) {
    for (int i = 0; i < value->body.count; i++)
        if (joint->scores.is_source[value->body.items[i]->id])
            return value->body.items[i];
    return NULL;
}

static bool is_dear(const struct joint *joint, const struct joint_value *value) {
    for (int i = 0; i < value->body.count; i++) {
        int id = value->body.items[i]->id;
        bool is_spared =
            joint->scores.is_source[id] ? !joint->is_pinned[id] : joint->is_retaken[id];
        if (accumulates(value->body.items[i]) && !is_spared)
            return true;
    }
    return has_trait(value, JOINT_OPAQUE) || is_given(value);
}

static void add_source(struct facts *facts, int source) {
    for (int i = 0; i < facts->source_count; i++)
        if (facts->sources[i] == source)
            return;
    if (facts->source_count <= MOST_SOURCES)
        facts->sources[facts->source_count++] = source;
}

// A framework's op may have an operand that only another of its results is made of.
static bool reads(const struct joint_value *value, const struct joint_value *operand) {
    bool is_primitive =
        value->body.count == 1 && value->node->operand_count == value->operands.count;
    bool found = is_primitive || value->node == operand->node || has_trait(value, JOINT_OPAQUE);
    for (int i = 0; i < value->body.count && !found; i++)
        for (int j = 0; j < value->body.items[i]->operand_count && !found; j++)
            found = value->body.items[i]->operands[j] == operand->node;
    return found;
}

static void judge_repeating(struct saver *saver, const struct joint_value *value) {
    struct facts *facts = facts_of(saver, value);
    bool is_scores = scores_in(saver->joint, value);
    facts->is_generated = is_cheap(value);
    facts->owns_sources = true;
    for (int i = 0; i < value->operands.count; i++) {
        const struct facts *operand = facts_of(saver, value->operands.items[i]);
        facts->is_generated &= operand->is_generated;
        bool inherits =
            !is_scores && operand->source_count && reads(value, value->operands.items[i]);
        facts->owns_sources &= !inherits || (operand->owns_sources && operand->uses == 1);
        for (int j = 0; inherits && j < operand->source_count; j++)
            if (saver->facts[operand->sources[j]].elements >= facts->elements)
                add_source(facts, operand->sources[j]);
    }
    facts->is_repeatable = has_trait(value, JOINT_VIEW | JOINT_CHECKPOINTED) ||
                           (!is_dear(saver->joint, value) && facts->source_count <= MOST_SOURCES);
    // A layer's product and its adapter's count as one source, which is their sum.
    bool merges = facts->owns_sources && facts->source_count > 1;
    if ((merges || !facts->is_repeatable) && !is_given(value)) {
        facts->owns_sources = true;
        facts->source_count = 0;
        add_source(facts, value->position);
    }
    // What checkpoints hand on is kept, unless it is like a bias that they share.
    if (has_trait(value, JOINT_BOUNDARY) && !facts->is_generated)
        facts->is_repeatable = false;
}

// ---- What saving costs --------------------------------------------------------------------------

static double typical_elements(const struct node *node, const int64_t *symbols) {
    double elements = 1;
    for (int axis = 0; axis < node->rank; axis++) {
        int64_t extent = 0;
        bool known = dim_evaluate(node->shape[axis], symbols, &extent);
        elements *= known ? fmax((double)extent, 0) : (double)INT64_MAX;
    }
    return elements;
}

static void measure_values(struct saver *saver) {
    const struct joint *joint = saver->joint;
    int64_t *typical = NEW(saver->context, int64_t, joint->graph->symbols.count);
    for (int i = 0; i < joint->graph->symbols.count; i++)
        typical[i] = joint->symbols ? joint->symbols[i] : TYPICAL_EXTENT;
    for (int i = 0; i < joint->values.count; i++)
        saver->facts[i].elements = typical_elements(joint->values.items[i]->node, typical);
}

static bool is_matrix(const struct node *node) {
    return node->rank >= 2 && !dim_equals(node->shape[node->rank - 1], 1) &&
           !dim_equals(node->shape[node->rank - 2], 1);
}

// A mask is as large as the scores, and so too large to copy.
static void borrow_masks(struct saver *saver) {
    const struct joint *joint = saver->joint;
    bool *is_mask = NEW(saver->context, bool, joint->values.count);
    for (int i = saver->forward.count - 1; i >= 0; i--) {
        struct joint_value *value = saver->forward.items[i];
        const struct node *product = scores_in(joint, value);
        bool passes = joint->scores.is_made_of[value->node->id] ||
                      (is_mask[value->position] && is_cheap(value));
        for (int j = 0; passes && j < value->operands.count; j++) {
            const struct joint_value *operand = value->operands.items[j];
            bool is_factor =
                product && (product->operands[0] == operand->node ||
                            product->operands[product->operand_count - 1] == operand->node);
            is_mask[operand->position] |= !is_factor && is_matrix(operand->node);
        }
        if (is_mask[value->position])
            value->traits &= ~(unsigned)JOINT_EDITABLE;
    }
}

static void find_batch_operands(struct saver *saver) {
    for (int i = saver->forward.count - 1; i >= 0; i--) {
        const struct joint_value *value = saver->forward.items[i];
        const struct facts *facts = facts_of(saver, value);
        bool multiplies = false, passes = facts->is_batch_operand && is_cheap(value);
        for (int j = 0; j < value->body.count; j++)
            multiplies |=
                value->body.items[j]->op == OP_CONTRACT && is_batched(value->body.items[j]);
        for (int j = 0; j < value->operands.count; j++) {
            struct facts *operand = facts_of(saver, value->operands.items[j]);
            operand->is_batch_operand |=
                multiplies || (passes && 2 * facts->elements > operand->elements);
        }
    }
}

static double cost_per_byte(const struct saver *saver, const struct joint_value *value) {
    if (is_given(value))
        return has_trait(value, JOINT_EDITABLE) ? 1 : 0;
    // A result is written in any case: logits, say, but not log-probabilities.
    if (has_trait(value, JOINT_RESULT))
        return 0.5;
    if (has_trait(value, JOINT_CHECKPOINTED))
        return LAST_RESORT;
    // A framework copies the operands of a batched product, which a kernel reads in any layout.
    return value->body.count == 0 && facts_of(saver, value)->is_batch_operand ? 2 : 1;
}

static double saving_cost(const struct saver *saver, const struct joint_value *value) {
    if (has_trait(value, JOINT_VIEW) || saver->joint->is_retaken[value->node->id])
        return prohibitive_cost;
    // Even an empty tensor costs something.
    double bytes =
        2 + (facts_of(saver, value)->elements * dtype_table[value->node->dtype].bits / 8);
    return fmin(bytes * cost_per_byte(saver, value), prohibitive_cost / 2);
}

// ---- The cut ------------------------------------------------------------------------------------

// A value of the forward pass is an edge from this vertex to the next.
static int vertex_of(const struct joint_value *value) {
    return FIRST_FREE_VERTEX + (2 * value->position);
}

static void cut(struct saver *saver) {
    joint_list values = saver->joint->values;
    struct network network = network_create(saver->context, FIRST_FREE_VERTEX + (2 * values.count));
    for (int i = 0; i < values.count; i++) {
        const struct joint_value *value = values.items[i];
        int start = has_trait(value, JOINT_BACKWARD) ? VERTEX_SINK : vertex_of(value);
        for (int j = 0; j < value->operands.count; j++)
            if (!has_trait(value->operands.items[j], JOINT_BACKWARD))
                network_connect(&network, vertex_of(value->operands.items[j]) + 1, start, INFINITY);
        if (start == VERTEX_SINK)
            continue;
        network_connect(&network, start, start + 1, saving_cost(saver, value));
        if (!saver->facts[i].is_repeatable)
            network_connect(&network, VERTEX_SOURCE, start, INFINITY);
        if (has_trait(value, JOINT_GRADIENT))
            network_connect(&network, start + 1, VERTEX_SINK, INFINITY);
    }
    const bool *in_backward = minimum_cut(&network);
    for (int i = 0; i < saver->forward.count; i++) {
        struct joint_value *value = saver->forward.items[i];
        if (!in_backward[vertex_of(value)] && in_backward[vertex_of(value) + 1])
            value->traits |= JOINT_SAVED;
    }
}

// Marks what the backward pass computes, and saves nothing that it does not read.
static void settle_traits(struct joint *joint) {
    bool *needed = NEW(joint->graph->context, bool, joint->values.count);
    for (int i = joint->values.count - 1; i >= 0; i--) {
        struct joint_value *value = joint->values.items[i];
        value->traits &= ~(unsigned)JOINT_COMPUTED;
        if (!needed[i] && !has_trait(value, JOINT_GRADIENT)) {
            value->traits &= ~(unsigned)JOINT_SAVED;
        } else if (!has_trait(value, JOINT_SAVED)) {
            value->traits |= JOINT_COMPUTED;
            for (int j = 0; j < value->operands.count; j++)
                needed[value->operands.items[j]->position] = true;
        }
    }
}

void choose_saved_values(struct joint *joint) {
    struct graph *graph = joint->graph;
    struct context *context = graph->context;
    struct saver saver = {joint, context, {0}, NEW(context, struct facts, joint->values.count)};
    node_list forward = {0}, results = {0}, gradients = {0};
    for (int i = 0; i < joint->values.count; i++) {
        struct joint_value *value = joint->values.items[i];
        if (has_trait(value, JOINT_GRADIENT))
            PUSH(context, gradients, value->node);
        if (has_trait(value, JOINT_RESULT))
            PUSH(context, results, value->node);
        for (int j = 0;
             (value->traits & (JOINT_OPAQUE | JOINT_VIEW | JOINT_BACKWARD)) == JOINT_OPAQUE &&
             j < value->operands.count;
             j++)
            PUSH(context, results, value->operands.items[j]->node);
        if (!has_trait(value, JOINT_BACKWARD)) {
            PUSH(context, saver.forward, value);
            PUSH(context, forward, value->node);
        }
    }
    joint->scores = find_scores(graph, nodes_below(context, graph, forward.items, forward.count),
                                results, true);
    find_compared_scores(joint, nodes_below(context, graph, gradients.items, gradients.count));
    measure_values(&saver);
    for (int i = 0; i < saver.forward.count; i++)
        for (int j = 0; j < saver.forward.items[i]->operands.count; j++)
            facts_of(&saver, saver.forward.items[i]->operands.items[j])->uses++;
    for (int i = 0; i < saver.forward.count; i++)
        judge_repeating(&saver, saver.forward.items[i]);
    borrow_masks(&saver);
    find_batch_operands(&saver);
    cut(&saver);
    settle_traits(joint);
    if (!joint->rounds_alike) {
        save_decisions(joint);
        settle_traits(joint);
    }
}
