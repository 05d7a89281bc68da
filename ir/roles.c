#include "ir/roles.h"

#include "ir/library.h"

// What a value is computed from, by elementwise ops and views.
enum source {
    SOURCE_POSITIONS = 1,
    SOURCE_DRAWS = 2,
    SOURCE_CODES = 4, // quantised values that are not scaled yet
};

struct facts {
    unsigned sources;
    unsigned demands;        // a bit for each role that a user asks for
    bool plain;              // an input, under views and casts at most
    bool single;             // depends on one-element values only
    const struct dim *limit; // as a port's
};

// Where users disagree, the more particular role wins.
static const enum role precedence[] = {ROLE_PROBABILITY, ROLE_STEP,  ROLE_STATISTIC,
                                       ROLE_FILL,        ROLE_INDEX, ROLE_POSITIVE};

static unsigned bit(enum role role) {
    return 1U << role;
}

static bool only_moves(const struct node *node) {
    return node_class(node) == CLASS_VIEW || node->op == OP_CAST || node->op == OP_CHECK_INDEX;
}

static bool has_one_element(const struct node *node) {
    for (int axis = 0; axis < node->rank; axis++) {
        if (!dim_equals(node->shape[axis], 1))
            return false;
    }
    return true;
}

static struct facts learn(const struct node *node, const struct facts *known) {
    bool pointwise = only_moves(node) || node_class(node) == CLASS_ELEMENTWISE;
    struct facts facts = {.plain = node->op == OP_INPUT, .single = pointwise};
    for (int i = 0; i < node->operand_count && pointwise; i++) {
        const struct facts *operand = &known[node->operands[i]->id];
        facts.sources |= operand->sources;
        facts.single &= operand->single;
        facts.plain |= only_moves(node) && operand->plain;
    }
    facts.single |= has_one_element(node);
    if (!only_moves(node) && node->op != OP_SUB)
        facts.sources &= ~(unsigned)SOURCE_CODES;
    if (dtype_table[node->dtype].bits <= 8 && dtype_is(node->dtype, FAMILY_INTEGER))
        facts.sources |= SOURCE_CODES;
    if (node->op == OP_IOTA)
        facts.sources = SOURCE_POSITIONS;
    if (node->op == OP_PHILOX)
        facts.sources = SOURCE_DRAWS;
    return facts;
}

// The demands on `node` that hold for its operands as well.
static unsigned passed_on(const struct node *node, unsigned demands) {
    if (only_moves(node))
        return demands;
    unsigned passed = 0;
    if (node_class(node) == CLASS_ELEMENTWISE && node->op != OP_PHILOX)
        passed = bit(ROLE_PROBABILITY) | bit(ROLE_INDEX);
    bool squares = node->op == OP_MUL && node->operands[0] == node->operands[1];
    if (node->op == OP_ADD || node->op == OP_DIV || node->op == OP_REDUCE ||
        (node->op == OP_MUL && !squares))
        passed |= bit(ROLE_POSITIVE);
    return demands & passed;
}

// What `node` itself asks of operand `i`.
static unsigned demanded(const struct node *node, int i, const struct facts *known) {
    const struct node *operand = node->operands[i];
    const struct facts *own = &known[operand->id];
    const struct facts *other = &known[node->operands[node->operand_count - 1 - (i > 0)]->id];
    bool real = dtype_is(operand->dtype, FAMILY_FLOAT);
    switch (node->op) {
    case OP_SQRT:
    case OP_LOG:
    case OP_LOG2:
    case OP_LOG10:
    case OP_POW:
        return i == 0 ? bit(ROLE_POSITIVE) : 0;
    case OP_DIV:
    case OP_FMOD:
        return i == 1 ? bit(ROLE_POSITIVE) : 0;
    case OP_MUL:
        if (own->plain && (other->sources & SOURCE_CODES) && !(own->sources & SOURCE_CODES))
            return bit(ROLE_STEP);
        return own->plain && own->single && !other->single ? bit(ROLE_POSITIVE) : 0;
    case OP_SUB:
        return i == 1 && own->plain && (other->sources & SOURCE_CODES) ? bit(ROLE_INDEX) : 0;
    case OP_SELECT:
        return i > 0 && own->plain && own->single && !known[node->id].single ? bit(ROLE_FILL) : 0;
    case OP_CHECK_INDEX:
        return bit(ROLE_INDEX);
    case OP_GATHER:
    case OP_SCATTER_ADD:
        return i > 0 ? bit(ROLE_INDEX) : 0;
    case OP_SCATTER_SET:
        return i > 0 && i <= node->rank ? bit(ROLE_INDEX) : 0;
    default:
        if (!op_has(node->op, TRAIT_PREDICATE))
            return 0;
        if (own->single && (other->sources & SOURCE_DRAWS))
            return bit(ROLE_PROBABILITY);
        return !real && ((own->sources | other->sources) & SOURCE_POSITIONS) ? bit(ROLE_INDEX) : 0;
    }
}

// The s of exp(x - s), where s is an input that is shared along some axis.
static const struct node *statistic_of(const struct node *node, const struct facts *known) {
    if (node->op != OP_EXP || node->operands[0]->op != OP_SUB)
        return NULL;
    const struct node *shift = node->operands[0]->operands[1];
    return shift->op == OP_BROADCAST && known[shift->id].plain ? shift : NULL;
}

static bool suits(enum role role, enum dtype dtype) {
    if (role == ROLE_INDEX)
        return dtype_is(dtype, FAMILY_INTEGER);
    return dtype_is(dtype, role == ROLE_POSITIVE ? FAMILY_NUMBER : FAMILY_FLOAT);
}

// Passes on to operand `i` the least extent that `node` is used to index.
static void limit_operand(struct context *context, const struct node *node, int i,
                          struct facts *known) {
    const struct dim *limits[] = {known[node->id].limit,
                                  node->op == OP_CHECK_INDEX ? node_dim(node, 1) : NULL};
    const struct dim **limit = &known[node->operands[i]->id].limit;
    for (int j = 0; j < COUNT_OF(limits) && only_moves(node); j++)
        if (limits[j])
            *limit = *limit ? dim_min(context, *limit, limits[j]) : limits[j];
}

struct inference {
    struct context scratch;
    struct graph *graph;
};

static void infer(void *data) {
    struct inference *inference = data;
    struct context *context = &inference->scratch;
    struct graph *graph = graph_clone(context, inference->graph, NULL);
    if (!graph || !expand_calls(graph))
        return;
    node_list order = graph_order(context, graph);
    struct facts *known = NEW(context, struct facts, graph->node_count);
    for (int i = 0; i < order.count; i++)
        known[order.items[i]->id] = learn(order.items[i], known);
    for (int i = order.count - 1; i >= 0; i--) {
        const struct node *node = order.items[i], *statistic = statistic_of(node, known);
        for (int j = 0; j < node->operand_count; j++) {
            known[node->operands[j]->id].demands |=
                passed_on(node, known[node->id].demands) | demanded(node, j, known);
            limit_operand(context, node, j, known);
        }
        if (statistic)
            known[statistic->id].demands |= bit(ROLE_STATISTIC);
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        struct port *port = &inference->graph->inputs.items[i];
        unsigned demands = known[graph->inputs.items[i].node->id].demands;
        const struct dim *limit = known[graph->inputs.items[i].node->id].limit;
        port->limit = limit ? dim_substitute(inference->graph->context, limit, NULL) : NULL;
        for (int j = 0; j < COUNT_OF(precedence) && port->role == ROLE_DATA; j++) {
            if ((demands & bit(precedence[j])) && suits(precedence[j], port->node->dtype))
                port->role = precedence[j];
        }
    }
}

void infer_roles(struct graph *graph) {
    struct inference inference = {.graph = graph};
    context_guard(&inference.scratch, infer, &inference);
    context_release(&inference.scratch);
    if (inference.scratch.failure == FAILURE_MEMORY)
        fail(graph->context, FAILURE_MEMORY, "%s", inference.scratch.message);
}
