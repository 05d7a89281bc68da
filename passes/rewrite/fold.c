#include "passes/rewrite/fold.h"

#include "ir/build.h"
#include "ir/value.h"

// Larger constants are left for a kernel, which is faster and stores no second copy.
enum {
    MAX_FOLDED_ELEMENTS = 4096
};

static union scalar element_of(const struct node *constant, int64_t index) {
    return scalar_load(constant->dtype, constant->attributes[2]->text, constant->rank ? index : 0);
}

static int64_t count_elements(const struct node *constant) {
    int64_t count = 1;
    for (int i = 0; i < constant->rank; i++)
        count *= constant->shape[i]->constant;
    return count;
}

// Element i of `node`, whose operands are `sources`. With none, it is a constant.
static union scalar compute(const struct node *node, const struct node *const *sources, int64_t i) {
    if (!sources)
        return element_of(node, i);
    union scalar operands[3] = {{0}};
    for (int j = 0; j < node->operand_count; j++)
        operands[j] = element_of(sources[j], i);
    enum dtype dtype = node->operands[node->operand_count - 1]->dtype;
    return node->op == OP_CAST ? scalar_cast(dtype, node->dtype, operands[0])
                               : scalar_apply(node->op, dtype, operands);
}

// The elements of `node` as a constant with the shape of `like`, spread to that of `node`.
static struct node *tabulate(struct graph *graph, const struct node *node,
                             const struct node *const *sources, const struct node *like) {
    struct context *context = graph->context;
    int64_t count = count_elements(like);
    size_t size = ((size_t)count * (size_t)dtype_table[node->dtype].bits + 7) / 8;
    char *bytes = NEW(context, char, size);
    for (int64_t i = 0; i < count; i++)
        scalar_store(node->dtype, bytes, i, compute(node, sources, i));
    const struct attribute *attributes[] = {attribute_dtype(context, node->dtype),
                                            attribute_dims(context, like->shape, like->rank),
                                            attribute_bytes(context, bytes, size)};
    return build_broadcast(graph, graph_node(graph, OP_CONSTANT, NULL, 0, attributes), node->shape,
                           node->rank, NULL);
}

static struct node *fold_elementwise(struct graph *graph, struct node *node) {
    const struct node *sources[3], *largest = &(struct node){0};
    for (int i = 0; i < node->operand_count; i++) {
        const struct node *source = splat_source(node->operands[i]);
        sources[i] = source ? source : node->operands[i];
        if (sources[i]->op != OP_CONSTANT || count_elements(sources[i]) > MAX_FOLDED_ELEMENTS)
            return node;
        largest = sources[i]->rank > 0 ? sources[i] : largest;
    }
    return tabulate(graph, node, sources, largest);
}

static bool repeats_one_element(const struct node *constant) {
    int64_t count = count_elements(constant);
    for (int64_t i = 1; i < count; i++)
        if (element_of(constant, i).integer != element_of(constant, 0).integer)
            return false;
    return count > 0;
}

struct node *fold_constant(struct graph *graph, struct node *node) {
    if (op_is_arithmetic(node->op) || node->op == OP_CAST)
        return fold_elementwise(graph, node);
    if (node->op == OP_DIM)
        return build_dim(graph, node_dim(node, 0));
    if (node->op == OP_CONSTANT && node->rank > 0 && repeats_one_element(node))
        return tabulate(graph, node, NULL, &(struct node){0});
    struct node *source = node->rank > 0 ? splat_source(node) : NULL;
    return source ? build_broadcast(graph, source, node->shape, node->rank, NULL) : node;
}
