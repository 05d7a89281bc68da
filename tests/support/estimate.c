#include "tests/support/estimate.h"

#include "ir/scalar.h"
#include "tests/support/trial.h"

#include <math.h>

// Room for the vector maths, in units of rounding.
enum {
    FUNCTION_ROUNDINGS = 8
};

static const struct estimate unknown = {INFINITY, INFINITY, 0};

int64_t bound_size(const struct dim *const *shape, int rank, const int64_t *symbols) {
    int64_t size = 1, extent = 0;
    for (int axis = 0; axis < rank; axis++)
        size *= dim_evaluate(shape[axis], symbols, &extent) ? extent : 0;
    return size;
}

static double integer_bound(enum dtype dtype) {
    return dtype == DTYPE_BOOL ? 1 : ldexp(1, dtype_table[dtype].bits);
}

struct estimate estimate_input(enum dtype dtype) {
    if (dtype_is(dtype, FAMILY_FLOAT))
        return (struct estimate){2, 0, 2};
    bool narrow = dtype_table[dtype].bits <= 8;
    return (struct estimate){narrow ? integer_bound(dtype) : TRIAL_INTEGER_BOUND, 0, 0};
}

// The step between subnormal numbers is 2 to the minus this.
static int finest_grain(enum dtype dtype) {
    return dtype == DTYPE_F8_E4M3 ? 9 : dtype == DTYPE_F8_E5M2 ? 16 : dtype == DTYPE_F16 ? 24 : 100;
}

static double rounding_unit(enum dtype dtype) {
    return ldexp(1, -dtype_table[dtype].precision);
}

// After `roundings` roundings to `dtype`.
static struct estimate rounded(struct estimate x, enum dtype dtype, double roundings) {
    if (x.error == 0 && x.grain <= finest_grain(dtype) &&
        ldexp(x.bound, x.grain) * rounding_unit(dtype) <= 1)
        return x;
    double error = roundings * x.bound * rounding_unit(dtype) + ldexp(1, -finest_grain(dtype));
    return (struct estimate){x.bound + error, x.error + error, 0};
}

// Inlined in a loop, it crashes the vectoriser of GCC 12 for Arm.
__attribute__((noinline)) static struct estimate either(struct estimate a, struct estimate b) {
    return (struct estimate){fmax(a.bound, b.bound), fmax(a.error, b.error),
                             a.grain > b.grain ? a.grain : b.grain};
}

static struct estimate sum(struct estimate a, struct estimate b) {
    return (struct estimate){a.bound + b.bound, a.error + b.error, either(a, b).grain};
}

static struct estimate product(struct estimate a, struct estimate b) {
    return (struct estimate){a.bound * b.bound, a.error * b.bound + b.error * a.bound,
                             a.grain + b.grain};
}

static struct estimate total(struct estimate term, double count) {
    return (struct estimate){term.bound * count, term.error * count, term.grain};
}

// A smooth function's result, given a bound on it and the error that its operands pass on.
static struct estimate smooth(double bound, double error, enum dtype dtype) {
    double unit = rounding_unit(dtype_table[dtype].accumulator);
    return (struct estimate){bound, error + FUNCTION_ROUNDINGS * unit * bound + 1e-300, 0};
}

static struct estimate of_constant(const struct node *node, const int64_t *symbols) {
    struct estimate result = {0};
    for (int64_t i = 0; i < bound_size(node->shape, node->rank, symbols); i++) {
        union scalar element = scalar_load(node->dtype, node->attributes[2]->text, i);
        double value = dtype_is(node->dtype, FAMILY_FLOAT) ? element.real : (double)element.integer;
        result.bound = fmax(result.bound, fabs(value));
        while (ldexp(value, result.grain) != floor(ldexp(value, result.grain)))
            result.grain++;
    }
    return result;
}

static struct estimate of_elementwise(const struct node *node, const struct estimate *x) {
    enum dtype dtype = node->dtype;
    bool real = dtype_is(dtype, FAMILY_FLOAT);
    switch (node->op) {
    case OP_CAST:
    case OP_NEG:
    case OP_ABS:
        return x[0];
    case OP_FLOOR:
    case OP_ROUND:
        return x[0].error > 0 ? unknown : (struct estimate){x[0].bound + 1, 0, 0};
    case OP_SQRT:
        return smooth(sqrt(x[0].bound), x[0].error, dtype);
    case OP_LOG:
        return smooth(log(x[0].bound) + 1, x[0].error, dtype);
    case OP_LOG2:
    case OP_LOG10:
        return smooth(log2(x[0].bound) + 1, 1.5 * x[0].error, dtype);
    case OP_FMOD:
        return x[0].error > 0 || x[1].error > 0 ? unknown : either(x[0], x[1]);
    case OP_EXP:
        return smooth(exp(x[0].bound), exp(x[0].bound) * x[0].error, dtype);
    case OP_TANH:
    case OP_ERF:
    case OP_SIN:
    case OP_COS:
        return x[0].bound > 1000 ? unknown : smooth(1, 1.2 * x[0].error, dtype);
    case OP_ADD:
    case OP_SUB:
        return sum(x[0], x[1]);
    case OP_MUL:
        return product(x[0], x[1]);
    case OP_FMA:
        return sum(real ? rounded(product(x[0], x[1]), dtype, 1) : product(x[0], x[1]), x[2]);
    case OP_DIV:
        return real ? smooth(x[0].bound, x[0].error + x[0].bound * x[1].error, dtype) : x[0];
    case OP_POW: {
        double bound = pow(x[0].bound, x[1].bound), logarithm = log(x[0].bound) + 1;
        double slack = x[1].bound * logarithm * smooth(1, 0, dtype).error;
        return smooth(bound, bound * (x[1].bound * x[0].error + logarithm * x[1].error + slack),
                      dtype);
    }
    case OP_MIN:
    case OP_MAX:
        return either(x[0], x[1]);
    case OP_SELECT:
        return either(x[1], x[2]);
    case OP_NOT:
    case OP_AND:
    case OP_OR:
    case OP_XOR:
        return (struct estimate){2 * either(x[0], x[node->operand_count - 1]).bound + 1, 0, 0};
    default:
        return (struct estimate){integer_bound(dtype), 0, 0};
    }
}

static double terms_summed(const struct node *node, const int64_t *symbols) {
    const struct node *x = node->operands[0];
    if (node->op == OP_SCATTER_ADD)
        return (double)bound_size(x->shape, x->rank, symbols);
    double count = 1;
    if (node->op == OP_REDUCE) {
        for (int axis = 0; axis < x->rank; axis++)
            if (has_axis(node_axes(node, 1), axis))
                count *= (double)bound_size(&x->shape[axis], 1, symbols);
        return count;
    }
    struct contraction contraction = contraction_of(node);
    for (int label = node->rank; label < contraction.label_count; label++)
        if (has_axis(contraction.summed, label))
            count *= (double)bound_size(&contraction.extents[label], 1, symbols);
    return count;
}

static struct estimate of_reduction(const struct node *node, struct estimate x, double count) {
    if (reduce_op(node) == OP_ADD)
        return total(x, count);
    if (reduce_op(node) != OP_MUL)
        return count == 0 && node->dtype != DTYPE_BOOL ? unknown : x;
    struct estimate result = {1, 0, 0};
    for (int i = 0; i < count && i < 64; i++)
        result = product(result, x);
    return count > 64 ? unknown : result;
}

// The factors of a scan are -1, 0 or 1.
static struct estimate of_line(const struct node *node, const struct estimate *x, double count) {
    if (node->op == OP_RANKING)
        return (struct estimate){count, 0, 0};
    if (reduce_op(node) == OP_FMA)
        return total(product(x[0], x[1]), count);
    return reduce_op(node) == OP_ADD ? total(x[0], count) : x[0];
}

// Whether negative results wrap around to large ones.
static bool may_wrap(const struct node *node) {
    return node->op == OP_NEG || node->op == OP_SUB || node->op == OP_NOT || node->op == OP_CAST ||
           is_product(node);
}

struct estimate estimate_node(const struct node *node, const struct estimate *operands,
                              const int64_t *symbols) {
    struct estimate result = {0};
    double roundings = 1, operand_error = 0;
    for (int i = 0; i < node->operand_count; i++) {
        result = either(result, operands[i]);
        operand_error = result.error;
    }
    if (node->op == OP_SCATTER_SET)
        return either(operands[0], operands[node->operand_count - 1]);
    switch (node_class(node)) {
    case CLASS_LEAF:
        if (node->op == OP_CONSTANT)
            return of_constant(node, symbols);
        result.bound = fabs((double)bound_size(&node->attributes[0]->dim, 1, symbols));
        return result;
    case CLASS_VIEW:
        return result;
    case CLASS_GATHER:
        return operands[0];
    case CLASS_ELEMENTWISE:
        result = of_elementwise(node, operands);
        roundings = node->op == OP_CAST ? 2 : 1;
        break;
    case CLASS_LINE:
        roundings = (double)bound_size(&node->operands[0]->shape[line_axis(node)], 1, symbols);
        result = of_line(node, operands, roundings);
        roundings = 2 * sqrt(roundings) + 1;
        break;
    default:
        roundings = terms_summed(node, symbols);
        result = node->op == OP_REDUCE ? of_reduction(node, operands[0], roundings)
                 : is_product(node)    ? total(product(operands[0], operands[1]), roundings)
                                       : total(operands[0], roundings);
        roundings = 2 * sqrt(roundings) + 1;
    }
    if (dtype_is(node->dtype, FAMILY_FLOAT))
        return rounded(result, node->dtype, roundings);
    double limit = integer_bound(node->dtype);
    if (result.bound >= limit / 2 || (may_wrap(node) && dtype_is(node->dtype, FAMILY_UNSIGNED)))
        result.bound = limit;
    return operand_error > 0 ? unknown : (struct estimate){result.bound, 0, 0};
}

bool estimate_is_useful(struct estimate estimate, enum dtype dtype) {
    if (!dtype_is(dtype, FAMILY_FLOAT))
        return estimate.error == 0;
    double largest = dtype == DTYPE_F8_E4M3 ? 400 : finest_grain(dtype) < 100 ? 5e4 : 1e20;
    return estimate.bound <= largest &&
           estimate.error <= estimate.bound * fmax(0.05, 4 * rounding_unit(dtype));
}
