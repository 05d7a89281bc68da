#include "passes/scores/cost.h"

#include "passes/query.h"

enum {
    // Scores with no batch axis must be this many depths long each way, which an MLP's are not.
    LONG_IN_DEPTHS = 8,
    // The multiply-adds that a core could do while it writes or reads one element in memory.
    ACCESS_COST = 48,
    SYMBOLIC_DEPTH = 64,
};

// How much longer a product takes in a chain's small tiles than by itself, as a share of its time.
static const double chain_overhead = 0.5;

static bool is_broadcast_along(const struct node *node, int axis) {
    if (node->op != OP_BROADCAST)
        return false;
    for (int own = 0; own < node->operands[0]->rank; own++)
        if (node_axis(node, 1, own) == axis)
            return dim_equals(node->operands[0]->shape[own], 1);
    return true;
}

bool has_batch_axis(const struct node *contract) {
    struct contraction contraction = contraction_of(contract);
    axis_set varies[2] = {0};
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < contract->operands[side]->rank; axis++)
            if (!is_broadcast_along(contract->operands[side], axis))
                varies[side] |= axis_bit(contraction.labels[side][axis]);
    return (varies[0] & varies[1] & ~contraction.summed) != 0;
}

// ---- Clusters -----------------------------------------------------------------------------------

static struct cluster *whole_of(struct cluster *cluster) {
    for (; cluster && cluster->merged; cluster = cluster->merged)
        if (cluster->merged->merged)
            cluster->merged = cluster->merged->merged;
    return cluster;
}

static struct cluster *merge(struct cluster *a, struct cluster *b) {
    if (!a || !b || a == b)
        return a ? a : b;
    a->products += b->products;
    a->consumers += b->consumers;
    a->depth += b->depth;
    a->deepest = a->deepest > b->deepest ? a->deepest : b->deepest;
    a->has_batched_consumer |= b->has_batched_consumer;
    a->reads_full_size |= b->reads_full_size;
    return b->merged = a;
}

static void add_depth(struct cluster *cluster, int64_t depth) {
    cluster->depth += depth == INT64_MAX ? SYMBOLIC_DEPTH : (double)depth;
    cluster->deepest = depth > cluster->deepest ? depth : cluster->deepest;
}

static int64_t own_extent(const struct contraction *product, int side) {
    return extent_of(product->extents, product->in_operand[side] & ~product->in_operand[1 - side]);
}

static struct cluster *add_product(struct context *context, struct cluster **clusters,
                                   const struct node *node) {
    struct contraction product = contraction_of(node);
    for (int side = 0; side < 2; side++) {
        struct cluster *consumed = whole_of(clusters[node->operands[side]->id]);
        if (!consumed)
            continue;
        consumed->consumers++;
        consumed->has_batched_consumer |= has_batch_axis(node);
        add_depth(consumed, own_extent(&product, 1 - side));
    }
    struct cluster *cluster = NEW(context, struct cluster, 1);
    cluster->products = 1;
    add_depth(cluster, extent_of(product.extents, product.summed));
    return cluster;
}

static bool keeps_size(const struct node *node) {
    if (node->op == OP_BROADCAST)
        return same_shape(node, node->operands[0]);
    return node_class(node) == CLASS_ELEMENTWISE ||
           (node_class(node) == CLASS_VIEW && node->op != OP_BARRIER);
}

struct cluster *const *find_clusters(const struct graph *graph, node_list order) {
    struct cluster **clusters = NEW(graph->context, struct cluster *, graph->node_count);
    bool *from_input = NEW(graph->context, bool, graph->node_count);
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        struct cluster *cluster =
            node->op == OP_CONTRACT ? add_product(graph->context, clusters, node) : NULL;
        from_input[node->id] = node->op == OP_INPUT;
        int sources = !keeps_size(node) ? 0 : node->op == OP_BESIDE ? 1 : node->operand_count;
        for (int j = 0; j < sources; j++) {
            cluster = merge(cluster, whole_of(clusters[node->operands[j]->id]));
            from_input[node->id] |= from_input[node->operands[j]->id];
        }
        if (cluster)
            cluster->reads_full_size |= from_input[node->id];
        clusters[node->id] = cluster;
    }
    for (int i = 0; i < order.count; i++)
        clusters[order.items[i]->id] = whole_of(clusters[order.items[i]->id]);
    return clusters;
}

// ---- Estimates ----------------------------------------------------------------------------------

static bool is_long(const struct node *node, int64_t depth) {
    struct contraction product = contraction_of(node);
    return own_extent(&product, 0) / LONG_IN_DEPTHS >= depth &&
           own_extent(&product, 1) / LONG_IN_DEPTHS >= depth;
}

// Stored, a softmax's scores would be passed over several times.
bool chain_pays_with_softmax(const struct node *product) {
    if (is_shallow(product, DEEPEST_WITHOUT) || outgrows_operands(product))
        return true;
    struct contraction contraction = contraction_of(product);
    return is_shallow(product, DEEPEST_WITH_SOFTMAX) &&
           (is_batched(product) ||
            is_long(product, extent_of(contraction.extents, contraction.summed)));
}

// A chain spares memory where the scores dwarf all that it reads and writes. If it reads as much as
// the scores, it can only spare the time to store them, which its slower products must not
// outweigh. With no batch axis, threads would also share every result, so a layer's products are
// left alone.
bool chain_pays_without_softmax(const struct node *product, const struct cluster *cluster) {
    if (!is_shallow(product, DEEPEST_WITHOUT) || cluster->consumers == 0 ||
        !(is_batched(product) || is_long(product, cluster->deepest)))
        return false;
    int accesses = (2 * cluster->products) + cluster->consumers;
    return !cluster->reads_full_size || (spans_at_least(product, 0) &&
                                         cluster->depth * chain_overhead <= accesses * ACCESS_COST);
}
