#include "ir/build.h"
#include "jit/evaluator/matmul.h"

// How far a broadcast may lie behind the product that it feeds, as in (alpha * f32(broadcast A)).
enum {
    MAX_ELEMENTWISE_DEPTH = 4
};

static axis_set axes_varied(struct node *node, int depth) {
    if (node_class(node) != CLASS_ELEMENTWISE || depth == MAX_ELEMENTWISE_DEPTH)
        return varying_axes(node);
    axis_set axes = 0;
    for (int i = 0; i < node->operand_count; i++)
        axes |= axes_varied(node->operands[i], depth + 1);
    return axes;
}

// The contraction that `node` is or spells. A row-wise dot product has no M or N axis, and is none.
static struct node *as_contraction(struct graph *graph, struct node *node) {
    if (node->op == OP_CONTRACT)
        return node;
    if (node->op != OP_REDUCE || reduce_op(node) != OP_ADD || node->operands[0]->op != OP_MUL)
        return NULL;
    struct node *a = node->operands[0]->operands[0], *b = node->operands[0]->operands[1];
    axis_set summed = node_axes(node, 1);
    if (!((axes_varied(a, 0) ^ axes_varied(b, 0)) & ~summed))
        return NULL;
    int labels[MAX_RANK] = {0}, kept[MAX_RANK] = {0};
    for (int axis = 0; axis < a->rank; axis++) {
        labels[axis] = axis;
        if (!has_axis(summed, axis))
            kept[axis_rank(~summed, axis)] = axis;
    }
    return build_labelled_contract(graph, a, labels, b, labels, kept, node->rank);
}

// Finds the product at or behind `node`, and the steps from there, of which `room` may be added.
static bool find_steps(struct graph *graph, struct node *node, struct lookback lookback, int room,
                       struct matmul *matmul) {
    matmul->product = as_contraction(graph, node);
    if (matmul->product)
        return true;
    bool is_step =
        node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL || node->op == OP_DIV;
    int sides = op_has(node->op, TRAIT_COMMUTATIVE) ? 2 : 1;
    for (int side = 0; is_step && room > 0 && side < sides; side++) {
        if (!lookback.is_wanted(node->operands[side], lookback.data) &&
            find_steps(graph, node->operands[side], lookback, room - 1, matmul)) {
            matmul->sources[2 + matmul->step_count] = node->operands[1 - side];
            matmul->ops[matmul->step_count++] = node->op;
            return true;
        }
    }
    return false;
}

// oneDNN has no f64 matmul, and its integer ones may saturate.
static bool suits_library(const struct node *product, const int64_t *symbols) {
    struct contraction contraction = contraction_of(product);
    for (int label = 0; label < contraction.label_count; label++) {
        int64_t extent = 0;
        if (!dim_evaluate(contraction.extents[label], symbols, &extent) || extent == 0)
            return false;
    }
    return product->dtype == DTYPE_F32;
}

bool matmul_find(struct graph *graph, const int64_t *symbols, struct node *node,
                 struct lookback lookback, struct matmul *matmul) {
    *matmul = (struct matmul){.dtype = node->dtype};
    bool is_cast = node->op == OP_CAST && !lookback.is_wanted(node->operands[0], lookback.data);
    if (!find_steps(graph, is_cast ? node->operands[0] : node, lookback, MAX_EPILOGUE_STEPS,
                    matmul))
        return false;
    matmul->by_library = suits_library(matmul->product, symbols);
    for (int side = 0; side < 2; side++) {
        matmul->views[side] = view_before_widening(matmul->product->operands[side]);
        matmul->sources[side] = matmul->views[side].base;
    }
    return matmul->by_library || (!is_cast && matmul->step_count == 0);
}
