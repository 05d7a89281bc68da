// How slack passes through elementwise ops: each operand is moved to both ends of its slack in
// turn. That needs no derivative for each op, and it sees the steps of round, floor and cast.
#include "ir/reference/reference.h"

#include <math.h>

// A decision that flips is wrong by its whole step, where other errors seldom come near their
// slack. This weight lets a sum take several flips.
enum {
    FLIP_WEIGHT = 3
};

struct work {
    const struct node *node;
    const struct tensor *operands, *slacks, *value, *slack;
};

struct run {
    const struct node *node;
    enum dtype dtype; // of the last operand
    int count;
    union scalar values[3][RUN_LENGTH], slacks[3][RUN_LENGTH];
    union scalar exact[RUN_LENGTH];  // the result, before it is rounded to a float type
    union scalar spread[RUN_LENGTH]; // the slack that is being worked out
};

double rounding_slack(enum dtype dtype) {
    // In half-ulps. Six are ten standard deviations of the gap between two roundings, and the wide
    // types leave room for approximated functions and reordered arithmetic as well.
    int bits = dtype_table[dtype].bits;
    return (bits >= 32 ? 16 : 6) / (double)(UINT64_C(1) << dtype_table[dtype].precision);
}

// Whether values of this type are codes, whose rounding no kernel may skip.
static bool is_quantised(enum dtype dtype) {
    return !dtype_is(dtype, FAMILY_FLOAT) || dtype_table[dtype].bits <= 8;
}

static double distance(double a, double b) {
    double gap = fabs(a - b);
    if (!isnan(gap))
        return gap;
    return a == b || (isnan(a) && isnan(b)) ? 0 : INFINITY;
}

static void compute(const struct run *run, const union scalar *const *operands,
                    union scalar *results) {
    const struct node *node = run->node;
    enum dtype from = working_type(run->dtype), to = working_type(node->dtype);
    if (node->op == OP_CAST) {
        to = is_quantised(node->dtype) ? node->dtype : to;
        for (int i = 0; i < run->count; i++)
            results[i] = operands[0][i];
        scalars_cast(from, to, run->count, results);
    } else {
        scalars_apply(node->op, from, run->count, operands, results);
    }
    scalars_cast(to, DTYPE_F64, run->count, results);
}

static void displace(const struct run *run, int operand, double sign, union scalar *moved) {
    const union scalar *values = run->values[operand], *slacks = run->slacks[operand];
    if (dtype_is(run->dtype, FAMILY_FLOAT)) {
        for (int i = 0; i < run->count; i++)
            moved[i].real = values[i].real + sign * slacks[i].real;
        return;
    }
    for (int i = 0; i < run->count; i++) {
        int64_t step = (int64_t)(sign * ceil(fmin(slacks[i].real, 0x1p62)));
        moved[i].integer = run->dtype == DTYPE_BOOL
                               ? values[i].integer ^ (step != 0)
                               : (int64_t)((uint64_t)values[i].integer + (uint64_t)step);
    }
}

// Adds the square of what an operand's slack does to the result. A value that is used twice moves
// in both places at once.
static void add_effect(struct run *run, int operand) {
    union scalar moved[RUN_LENGTH], ends[2][RUN_LENGTH];
    const union scalar *operands[3] = {run->values[0], run->values[1], run->values[2]};
    for (int i = 0; i < run->node->operand_count; i++) {
        if (run->node->operands[i] != run->node->operands[operand])
            continue;
        if (i < operand)
            return;
        operands[i] = moved;
    }
    for (int end = 0; end < 2; end++) {
        displace(run, operand, end ? 1 : -1, moved);
        compute(run, operands, ends[end]);
    }
    for (int i = 0; i < run->count; i++) {
        double low = distance(ends[0][i].real, run->exact[i].real);
        double high = distance(ends[1][i].real, run->exact[i].real);
        double effect = isinf(run->slacks[operand][i].real) ? INFINITY : low > high ? low : high;
        run->spread[i].real += effect * effect;
    }
}

// What the ends of one operand at a time cannot show.
static double hidden_effect(const struct run *run, int i) {
    double first = run->slacks[0][i].real, second = run->slacks[1][i].real;
    if (run->node->op == OP_DIV)
        return second > 0 && fabs(run->values[1][i].real) <= second ? INFINITY : 0;
    return first > 0 && second > 0 ? first * second : 0;
}

static void smooth_spread(struct run *run, const struct tensor *slacks) {
    const struct node *node = run->node;
    const union scalar *operands[3] = {run->values[0], run->values[1], run->values[2]};
    compute(run, operands, run->exact);
    for (int i = 0; i < node->operand_count; i++) {
        if (slacks[i].data)
            add_effect(run, i);
    }
    bool hides = dtype_is(run->dtype, FAMILY_FLOAT) &&
                 (node->op == OP_MUL || node->op == OP_FMA || node->op == OP_DIV);
    bool decodes = node->op == OP_CAST && is_quantised(run->dtype) && !is_quantised(node->dtype);
    for (int i = 0; i < run->count; i++)
        run->spread[i].real = sqrt(run->spread[i].real) * (decodes ? FLIP_WEIGHT : 1) +
                              (hides ? hidden_effect(run, i) : 0);
}

// Comparisons, logic and select.
static void decision_spread(struct run *run) {
    const struct node *node = run->node;
    for (int i = 0; i < node->operand_count; i++)
        scalars_cast(node->operands[i]->dtype, DTYPE_F64, run->count, run->values[i]);
    for (int i = 0; i < run->count; i++) {
        double a = run->values[0][i].real, b = run->values[1][i].real;
        double doubt = run->slacks[0][i].real;
        if (node->op != OP_SELECT) {
            doubt += run->slacks[1][i].real;
            bool close = run->dtype == DTYPE_BOOL || distance(a, b) <= doubt;
            run->spread[i].real = doubt > 0 && close;
        } else if (doubt > 0) {
            run->spread[i].real = FLIP_WEIGHT * distance(b, run->values[2][i].real) +
                                  run->slacks[1][i].real + run->slacks[2][i].real;
        } else {
            run->spread[i] = run->slacks[a != 0 ? 1 : 2][i];
        }
    }
}

// The most that the op's own rounding can matter, whatever its type.
static double rounding_limit(const struct run *run, int i, double value) {
    enum op op = run->node->op;
    // Exact data is either rounded as the reference rounds it, or not at all.
    if (op == OP_CAST && run->spread[i].real == 0)
        return 4 * fabs(value - run->exact[i].real);
    if (op != OP_ADD && op != OP_SUB)
        return INFINITY;
    // A sum is never off by more than its smaller term.
    double a = fabs(run->values[0][i].real) + run->slacks[0][i].real;
    double b = fabs(run->values[1][i].real) + run->slacks[1][i].real;
    return 4 * (a < b ? a : b);
}

static void add_rounding(struct run *run, const union scalar *values) {
    enum dtype dtype = run->node->dtype;
    double unit = rounding_slack(dtype), smallest = float_smallest(dtype);
    // Near their zeros, sines are only as good as the reduced argument.
    double least = run->node->op == OP_SIN || run->node->op == OP_COS ? 1 : 0;
    // Subnormal f16 values are kept, but a kernel may flush wider ones.
    double underflow = dtype == DTYPE_F16 ? unit * smallest : smallest;
    double overflow = dtype == DTYPE_F16 ? 65520 : INFINITY;
    for (int i = 0; i < run->count; i++) {
        double value = values[i].real, size = fabs(run->exact[i].real);
        double spread = run->spread[i].real;
        if (isinf(spread) || (spread > 0 && fabs(size - overflow) <= spread)) {
            run->spread[i].real = INFINITY;
        } else if (!isfinite(value)) {
            run->spread[i].real = 0;
        } else {
            double own = unit * (size > least ? size : least),
                   limit = rounding_limit(run, i, value);
            own += 4 * size < underflow ? 4 * size : underflow;
            own = own < limit ? own : limit;
            run->spread[i].real = sqrt(spread * spread + own * own);
        }
    }
}

static void slack_run(int64_t first, int count, const void *data) {
    const struct work *work = data;
    const struct node *node = work->node;
    struct run run = {node, node->operands[node->operand_count - 1]->dtype, count};
    for (int i = 0; i < node->operand_count; i++) {
        tensor_read(&work->operands[i], first, count, run.values[i]);
        read_slack(&work->slacks[i], first, count, run.slacks[i]);
    }
    if (node->op == OP_SELECT || (node->dtype == DTYPE_BOOL && node->operand_count == 2)) {
        decision_spread(&run);
    } else {
        smooth_spread(&run, work->slacks);
        bool encodes = node->op == OP_CAST && is_quantised(node->dtype);
        if (dtype_is(node->dtype, FAMILY_FLOAT) && !op_has(node->op, TRAIT_EXACT) && !encodes) {
            union scalar values[RUN_LENGTH];
            tensor_read(work->value, first, count, values);
            add_rounding(&run, values);
        }
    }
    tensor_write(work->slack, first, count, run.spread);
}

void elementwise_slack(const struct node *node, const struct tensor *operands,
                       const struct tensor *slacks, const struct tensor *value,
                       const struct tensor *slack, int threads) {
    struct work work = {node, operands, slacks, value, slack};
    for_each_run(tensor_elements(value), RUN_LENGTH, threads, slack_run, &work);
}
