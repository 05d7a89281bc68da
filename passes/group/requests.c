// What `barrier` and `beside` ask of grouping, as marks on the values.
#include "passes/group/grouping.h"

enum {
    MOST_SEARCHED = 64 // values beneath a request, for their reductions
};

// What a kernel computes for `node`. A view is no work, and a cast is part of what it converts.
static struct node *work_beneath(struct node *node) {
    struct node *cast = NULL;
    while (node->op == OP_CAST || (node_class(node) == CLASS_VIEW && node->op != OP_CONCAT)) {
        cast = node->op == OP_CAST ? node : cast;
        node = node->operands[0];
    }
    return cast && node_class(node) == CLASS_LEAF ? cast : node;
}

// By id: the last product that a value is made from element by element, or NULL.
static struct node **find_products(const struct grouping *grouping, node_list all) {
    struct node **products = NEW(grouping->context, struct node *, grouping->graph->node_count);
    for (int i = 0; i < all.count; i++) {
        struct node *node = all.items[i], **own = &products[node->id];
        *own = is_product(node) ? node : NULL;
        for (int j = 0; (passes_scores(node) || node->op == OP_RESHAPE) && j < source_count(node);
             j++) {
            struct node *product = products[node->operands[j]->id];
            *own = product && (!*own || product->id > (*own)->id) ? product : *own;
        }
    }
    return products;
}

static void set_partner(struct grouping *grouping, struct node *node, struct node *partner) {
    if (node == partner)
        return;
    value_of(grouping, node)->partner = partner;
    PUSH(grouping->context, value_of(grouping, node)->precursors, partner);
    // A product's kernel can form a second one only if the operands of that are ready.
    for (int j = 0; node->op == OP_CONTRACT && j < node->operand_count; j++)
        PUSH(grouping->context, value_of(grouping, partner)->precursors, node->operands[j]);
}

// The reductions that `top` is made from with no product between, such as a softmax's two.
static node_list reductions_beneath(struct grouping *grouping, struct node *top) {
    node_list reached = {0}, found = {0};
    begin_walk(grouping);
    if (!accumulates(top))
        PUSH(grouping->context, reached, top);
    for (int i = 0; i < reached.count && i < MOST_SEARCHED; i++) {
        struct node *node = reached.items[i];
        if (node->op == OP_REDUCE)
            PUSH(grouping->context, found, node);
        else if (!passes_scores(node) && !keeps_axes(node))
            continue;
        for (int j = 0; j < source_count(node); j++)
            if (first_visit(grouping, node->operands[j]))
                PUSH(grouping->context, reached, node->operands[j]);
    }
    return found;
}

// Only a chain holds a product together with a later one that consumes it, or that reduces it.
static void ask_for_chain(struct grouping *grouping, struct node *const *products,
                          struct node *later, const struct node *seed) {
    if (!seed || seed->op != OP_CONTRACT || !dtype_is(seed->dtype, FAMILY_FLOAT))
        return;
    const struct node *consumer = products[later->id];
    bool *is_asked = &value_of(grouping, seed)->asks_for_chain;
    for (int side = 0; consumer && side < 2; side++)
        *is_asked |= products[consumer->operands[side]->id] == seed;
    node_list reductions = reductions_beneath(grouping, later);
    if (later->op == OP_REDUCE)
        PUSH(grouping->context, reductions, later);
    for (int i = 0; i < reductions.count; i++)
        *is_asked |= products[reductions.items[i]->operands[0]->id] == seed;
}

static void add_request(struct grouping *grouping, struct node *const *products,
                        const struct node *beside) {
    struct node *x = work_beneath(beside->operands[0]), *other = work_beneath(beside->operands[1]);
    struct node *own = products[x->id], *others = products[other->id];
    PUSH(grouping->context, grouping->requests, (struct request){beside, {own, others, x, other}});
    ask_for_chain(grouping, products, x, others);
    ask_for_chain(grouping, products, other, own);
    // Other work can join a product's kernel, but a product joins only another's.
    struct node *guest = own && !others ? other : x, *host = others ? others : own ? own : other;
    if (own && others) {
        set_partner(grouping, own, others);
        return;
    }
    set_partner(grouping, guest, host);
    node_list reductions = reductions_beneath(grouping, guest);
    for (int i = 0; i < reductions.count; i++)
        set_partner(grouping, reductions.items[i], host);
}

void read_requests(struct grouping *grouping, node_list all) {
    struct node **products = NULL;
    for (int i = 0; i < all.count; i++) {
        const struct node *node = all.items[i];
        if (node->op == OP_BESIDE) {
            products = products ? products : find_products(grouping, all);
            add_request(grouping, products, node);
        } else if (node->op == OP_BARRIER && node->operands[0]->op != OP_INPUT &&
                   node->operands[0]->op != OP_BARRIER) {
            struct value_state *stored = value_of(grouping, node->operands[0]);
            stored->has_barrier = stored->must_store = true;
        }
    }
}
