// How slack passes through views, gathers and sums. The errors of different terms are taken to be
// independent, so they add as squares, except where the terms share a sign.
#include "ir/reference/reference.h"

#include "ir/heap.h"

#include <math.h>

static const double zero = 0;

static enum dtype slack_type(const struct node *node) {
    return node->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

void read_slack(const struct tensor *slack, int64_t first, int count, union scalar *values) {
    if (slack->data)
        tensor_read(slack, first, count, values);
    else
        scalars_load(DTYPE_F64, &zero, 0, 0, count, values);
}

static bool is_all_zero(const struct tensor *slack) {
    union scalar values[RUN_LENGTH];
    int64_t total = slack->data ? tensor_elements(slack) : 0;
    for (int64_t first = 0; first < total; first += RUN_LENGTH) {
        int count = total - first < RUN_LENGTH ? (int)(total - first) : RUN_LENGTH;
        tensor_read(slack, first, count, values);
        for (int i = 0; i < count; i++) {
            if (values[i].real != 0)
                return false;
        }
    }
    return true;
}

static bool any_slack(const struct tensor *slacks, int count) {
    for (int i = 0; i < count; i++) {
        if (slacks[i].data)
            return true;
    }
    return false;
}

// The node's operands, with the first `count` replaced by their slack. NULL on an error.
static struct tensor *with_slack(const struct interpreter *interpreter, const struct node *node,
                                 const struct tensor *operands, const struct tensor *slacks,
                                 int count) {
    static const int64_t everywhere[MAX_RANK] = {0};
    struct tensor *mixed = heap_allocate((size_t)node->operand_count * sizeof *mixed);
    if (!mixed)
        return fail(interpreter->context, FAILURE_MEMORY, "out of memory");
    for (int i = 0; i < node->operand_count; i++) {
        mixed[i] = i < count ? slacks[i] : operands[i];
        if (i < count && !slacks[i].data)
            mixed[i] = tensor_wrap(slack_type(node), operands[i].rank, operands[i].shape,
                                   everywhere, (void *)&zero);
    }
    return mixed;
}

// An index that may differ says nothing of what is found, or of where an update lands.
static void forget_doubtful_indices(const struct node *node, const struct tensor *slacks,
                                    const struct tensor *slack) {
    const union scalar unknown = {.real = INFINITY};
    int end = node->operand_count - (node->op == OP_SCATTER_SET);
    for (int index = 1 + is_product(node); index < end; index++) {
        for (int64_t i = 0; slacks[index].data && i < tensor_elements(slack); i++) {
            union scalar doubt = unknown;
            if (node->op == OP_GATHER)
                tensor_read(&slacks[index], i, 1, &doubt);
            if (doubt.real != 0)
                tensor_write(slack, i, 1, &unknown);
        }
    }
}

static bool moved_slack(const struct interpreter *interpreter, const struct node *node,
                        const struct tensor *operands, const struct tensor *slacks,
                        struct tensor *slack) {
    bool gather = node->op == OP_GATHER;
    struct tensor *mixed =
        with_slack(interpreter, node, operands, slacks, gather ? 1 : node->operand_count);
    bool done = mixed && (gather ? interpret_gather(interpreter, node, mixed, slack)
                                 : interpret_view(interpreter, node, mixed, slack));
    if (done && gather)
        forget_doubtful_indices(node, slacks, slack);
    heap_free(mixed);
    return done;
}

static bool written_slack(const struct interpreter *interpreter, const struct node *node,
                          const struct tensor *operands, const struct tensor *slacks,
                          struct tensor *slack) {
    struct tensor *mixed = with_slack(interpreter, node, operands, slacks, node->operand_count);
    for (int index = 1; mixed && index <= node->rank; index++)
        mixed[index] = operands[index];
    bool done = mixed && interpret_scatter_set(interpreter, node, mixed, slack);
    if (done)
        forget_doubtful_indices(node, slacks, slack);
    heap_free(mixed);
    return done;
}

// The roots of sums of squares: of the terms, and of the errors that each factor brings.
enum {
    NORM_TERMS,
    NORM_COUNT = 4
};

struct sum_slack {
    const struct tensor *value, *slack;
    struct tensor norms[NORM_COUNT];
    double rounding; // relative to the size of the partial sums
};

static void sum_slack_run(int64_t first, int count, const void *data) {
    const struct sum_slack *sum = data;
    union scalar values[RUN_LENGTH], norms[NORM_COUNT][RUN_LENGTH];
    tensor_read_reals(sum->value, first, count, values);
    for (int i = 0; i < NORM_COUNT; i++)
        read_slack(&sum->norms[i], first, count, norms[i]);
    for (int i = 0; i < count; i++) {
        double total = values[i].real, terms = norms[NORM_TERMS][i].real, inherited = 0;
        for (int norm = NORM_TERMS + 1; norm < NORM_COUNT; norm++)
            inherited += norms[norm][i].real * norms[norm][i].real;
        if (!isfinite(total) || !isfinite(inherited)) {
            values[i].real = isfinite(inherited) ? 0 : INFINITY;
            continue;
        }
        // A total far above its terms' norm shows that they agree in sign, and then so may their
        // errors. Up to twice the norm is what chance gives.
        double agreement = terms > 0 ? (total / terms) * (total / terms) - 3 : 1;
        double size = fabs(total) > terms ? fabs(total) : terms;
        values[i].real = sqrt(inherited * (agreement > 1 ? agreement : 1)) + sum->rounding * size;
    }
    tensor_write(sum->slack, first, count, values);
}

// The most terms that one element of the result can have.
static double term_count(const struct node *node, const struct tensor *operands) {
    double count = 1;
    for (int axis = 0; axis < operands[0].rank; axis++) {
        bool summed = true;
        if (node->op == OP_REDUCE)
            summed = has_axis(node_axes(node, 1), axis);
        else if (is_product(node))
            summed = contraction_of(node).labels[0][axis] >= node->rank;
        count *= summed ? (double)operands[0].shape[axis] : 1;
    }
    return count;
}

static bool sum_slack(const struct interpreter *interpreter, const struct node *node,
                      const struct tensor *operands, const struct tensor *slacks,
                      const struct tensor *value, const struct tensor *slack) {
    struct sum_slack sum = {.value = value, .slack = slack};
    if (dtype_is(node->dtype, FAMILY_FLOAT))
        sum.rounding = rounding_slack(node->dtype) * sqrt(1 + term_count(node, operands) / 2);
    int factors = is_product(node) ? 2 : 1;
    struct tensor *chosen = with_slack(interpreter, node, operands, slacks, 0);
    bool done = chosen != NULL;
    // Bit i of `norm` puts the slack of factor i in its place.
    for (int norm = 0; done && norm < 1 << factors; norm++) {
        enum reading readings[2];
        bool needed = true;
        for (int i = 0; i < factors; i++) {
            bool of_slack = (norm >> i) & 1;
            chosen[i] = of_slack ? slacks[i] : operands[i];
            readings[i] = of_slack ? READ_SQUARES : READ_FINITE_SQUARES;
            needed &= !of_slack || slacks[i].data;
        }
        done = !needed || (create_like(interpreter, node, slack->dtype, &sum.norms[norm]) &&
                           interpret_sum(interpreter, node, chosen, readings, &sum.norms[norm]));
    }
    if (done)
        for_each_run(tensor_elements(value), RUN_LENGTH, interpreter->threads, sum_slack_run, &sum);
    if (done)
        forget_doubtful_indices(node, slacks, slack);
    for (int norm = 0; norm < NORM_COUNT; norm++)
        tensor_release(&sum.norms[norm]);
    heap_free(chosen);
    return done;
}

struct row_slack {
    enum op op;
    struct tensor rows, slacks;
    int64_t depth;
    const struct tensor *value, *slack;
};

// For a minimum, maximum or product.
static void row_slack_run(int64_t row, int one, const void *data) {
    const struct row_slack *r = data;
    enum dtype dtype = r->value->dtype;
    double unit = dtype_is(dtype, FAMILY_FLOAT) ? rounding_slack(dtype) : 0;
    double product = 1, slack = 0, peak = 1;
    bool unknown = false;
    union scalar result, values[RUN_LENGTH], slacks[RUN_LENGTH];
    tensor_read_reals(r->value, row, one, &result);
    for (int64_t done = 0; done < r->depth; done += RUN_LENGTH) {
        int count = r->depth - done < RUN_LENGTH ? (int)(r->depth - done) : RUN_LENGTH;
        tensor_read_reals(&r->rows, row * r->depth + done, count, values);
        read_slack(&r->slacks, row * r->depth + done, count, slacks);
        for (int i = 0; i < count; i++) {
            double x = fabs(values[i].real), doubt = slacks[i].real;
            unknown |= isinf(doubt);
            if (r->op != OP_MUL) {
                double reach = doubt - fabs(values[i].real - result.real);
                slack = reach > slack ? reach : slack;
                continue;
            }
            slack = slack * (x + doubt) + product * (doubt + unit * x);
            product *= x;
            peak = x > 1 && isfinite(x) ? peak * x : peak;
        }
    }
    // In another order a partial product may underflow, to be multiplied by all the large factors.
    if (r->op == OP_MUL && unit > 0)
        slack += fmin(product, float_smallest(dtype) * peak);
    result.real = unknown ? INFINITY : isfinite(result.real) ? slack : 0;
    tensor_write(r->slack, row, one, &result);
}

static bool computed_slack(const struct interpreter *interpreter, const struct node *node,
                           const struct tensor *operands, const struct tensor *slacks,
                           const struct tensor *value, const struct tensor *slack) {
    if (node_class(node) == CLASS_ELEMENTWISE) {
        elementwise_slack(node, operands, slacks, value, slack, interpreter->threads);
        return true;
    }
    if (node_class(node) == CLASS_LINE) {
        line_slack(node, operands, slacks, value, slack, interpreter->threads);
        return true;
    }
    if (node->op != OP_REDUCE || reduce_op(node) == OP_ADD)
        return sum_slack(interpreter, node, operands, slacks, value, slack);
    struct row_slack r = {.op = reduce_op(node), .value = value, .slack = slack};
    r.rows = reduced_last(node, &operands[0], &r.depth);
    if (slacks[0].data)
        r.slacks = reduced_last(node, &slacks[0], &r.depth);
    for_each_run(tensor_elements(value), 1, interpreter->threads, row_slack_run, &r);
    return true;
}

// A cast to f32 from a type that it holds every value of.
static bool widens(const struct node *node) {
    return node->op == OP_CAST && node->dtype == DTYPE_F32 &&
           dtype_table[node->operands[0]->dtype].bits < 32;
}

bool estimate_slack(const struct interpreter *interpreter, const struct node *node,
                    const struct tensor *operands, const struct tensor *slacks,
                    const struct tensor *value, struct tensor *slack) {
    bool moves = node_class(node) == CLASS_VIEW || node_class(node) == CLASS_GATHER ||
                 node->op == OP_SCATTER_SET;
    bool rounds =
        !moves && !widens(node) && node->operand_count > 0 && dtype_is(node->dtype, FAMILY_FLOAT);
    *slack = (struct tensor){0};
    if (!rounds && !any_slack(slacks, node->op == OP_BESIDE ? 1 : node->operand_count))
        return true;
    if (widens(node) && dtype_table[node->operands[0]->dtype].bits == 16) {
        *slack = tensor_share(&slacks[0]);
        return true;
    }
    if (node->op == OP_SCATTER_SET)
        return written_slack(interpreter, node, operands, slacks, slack);
    if (moves)
        return moved_slack(interpreter, node, operands, slacks, slack);
    bool done = create_like(interpreter, node, slack_type(node), slack) &&
                computed_slack(interpreter, node, operands, slacks, value, slack);
    if (!done || is_all_zero(slack))
        tensor_release(slack);
    return done;
}
