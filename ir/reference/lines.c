// Interpreting scans and rankings, and their slack.
#include "ir/reference/reference.h"

#include "ir/heap.h"

#include <math.h>
#include <stdlib.h>

// Each tensor has the node's axis last.
struct lines {
    const struct node *node;
    struct tensor operands[2], slacks[2], value, slack;
    int64_t length, count; // of a line of the operands, and of the result
};

static struct tensor axis_last(const struct node *node, const struct tensor *tensor) {
    int order[MAX_RANK];
    for (int axis = 0; axis < node->rank; axis++)
        order[axis] = axis + (axis >= line_axis(node));
    order[node->rank - 1] = line_axis(node);
    return tensor->data ? tensor_permuted(tensor, order) : *tensor;
}

static struct lines lines_of(const struct node *node, const struct tensor *operands,
                             const struct tensor *value) {
    struct lines lines = {node, .value = axis_last(node, value),
                          .length = operands[0].shape[line_axis(node)],
                          .count = value->shape[line_axis(node)]};
    for (int i = 0; i < node->operand_count; i++)
        lines.operands[i] = axis_last(node, &operands[i]);
    return lines;
}

static int64_t count_lines(const struct lines *lines) {
    return lines->count ? tensor_elements(&lines->value) / lines->count : 0;
}

static int run_from(int64_t done, int64_t length) {
    return length - done < RUN_LENGTH ? (int)(length - done) : RUN_LENGTH;
}

// ---- Values -------------------------------------------------------------------------------------

static void scan_line(int64_t line, int one, const void *data) {
    (void)one;
    const struct lines *lines = data;
    enum op op = reduce_op(lines->node);
    enum dtype dtype = working_type(lines->node->dtype);
    union scalar total = scalar_identity(op, dtype), terms[2][RUN_LENGTH] = {0};
    for (int64_t done = 0; done < lines->length; done += RUN_LENGTH) {
        int64_t first = (line * lines->length) + done;
        int count = run_from(done, lines->length);
        for (int i = 0; i < lines->node->operand_count; i++)
            tensor_read(&lines->operands[i], first, count, terms[i]);
        for (int i = 0; i < count; i++)
            terms[0][i] = total =
                scalar_apply(op, dtype, (union scalar[]){total, terms[0][i], terms[1][i]});
        tensor_write(&lines->value, first, count, terms[0]);
    }
}

struct entry {
    union scalar value;
    int64_t position;
    enum family family;
    int direction;
};

static int compare_values(enum family family, union scalar a, union scalar b) {
    if (family == FAMILY_FLOAT && (isnan(a.real) || isnan(b.real)))
        return (isnan(a.real) != 0) - (isnan(b.real) != 0);
    if (family == FAMILY_FLOAT)
        return (a.real > b.real) - (a.real < b.real);
    if (family == FAMILY_SIGNED)
        return (a.integer > b.integer) - (a.integer < b.integer);
    uint64_t x = (uint64_t)a.integer, y = (uint64_t)b.integer;
    return (x > y) - (x < y);
}

static int compare_entries(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    int order = a->direction * compare_values(a->family, a->value, b->value);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

static void rank_line(const struct lines *lines, int64_t line, struct entry *entries) {
    const struct tensor *x = &lines->operands[0];
    for (int64_t i = 0; i < lines->length; i++) {
        entries[i] = (struct entry){.position = i,
                                    .family = dtype_table[x->dtype].family,
                                    .direction = reduce_op(lines->node) == OP_MAX ? -1 : 1};
        tensor_read(x, (line * lines->length) + i, 1, &entries[i].value);
    }
    qsort(entries, (size_t)lines->length, sizeof *entries, compare_entries);
    for (int64_t i = 0; i < lines->count; i++)
        tensor_write(&lines->value, (line * lines->count) + i, 1,
                     &(union scalar){.integer = entries[i].position});
}

bool interpret_lines(const struct interpreter *interpreter, const struct node *node,
                     const struct tensor *operands, const struct tensor *result) {
    struct lines lines = lines_of(node, operands, result);
    if (node->op == OP_SCAN || count_lines(&lines) == 0) {
        for_each_run(count_lines(&lines), 1, interpreter->threads, scan_line, &lines);
        return true;
    }
    size_t bytes = 0;
    bool overflows = __builtin_mul_overflow(lines.length, sizeof(struct entry), &bytes);
    struct entry *entries = overflows ? NULL : heap_allocate(bytes);
    if (!entries)
        return fail(interpreter->context, FAILURE_MEMORY, "out of memory");
    for (int64_t line = 0; line < count_lines(&lines); line++)
        rank_line(&lines, line, entries);
    heap_free(entries);
    return true;
}

// ---- Slack --------------------------------------------------------------------------------------

struct inexact {
    double value, slack;
};

static struct inexact element_of(const struct tensor *values, const struct tensor *slacks,
                                 int64_t position) {
    union scalar value, slack;
    tensor_read_reals(values, position, 1, &value);
    read_slack(slacks, position, 1, &slack);
    return (struct inexact){value.real, slack.real};
}

// Each step of a scan is seen as total * factor + term.
struct drift {
    double total;
    double inherited; // from the operands' slack, in the worst case
    double terms;     // their norm, which a sum in another order may reach
    double rounded;   // the norm of the roundings so far
};

static void take_step(struct drift *drift, struct inexact factor, struct inexact term, double total,
                      enum dtype dtype) {
    double scale = fabs(factor.value);
    drift->inherited = (drift->inherited * (scale + factor.slack)) +
                       (factor.slack * fabs(drift->total)) + term.slack;
    drift->terms = hypot(scale * drift->terms, term.value);
    drift->total = total;
    if (dtype_is(dtype, FAMILY_FLOAT))
        drift->rounded = hypot(scale * drift->rounded,
                               (rounding_slack(dtype) * fmax(fabs(total), drift->terms)) +
                                   float_smallest(dtype));
}

static void scan_slack(int64_t line, int one, const void *data) {
    (void)one;
    const struct lines *lines = data;
    enum op op = reduce_op(lines->node);
    struct drift drift = {.total = op == OP_MUL};
    bool is_unknown = false;
    for (int64_t at = line * lines->length; at < (line + 1) * lines->length; at++) {
        struct inexact factor = {1}, term = {0};
        if (op == OP_MUL || op == OP_FMA)
            factor = element_of(&lines->operands[0], &lines->slacks[0], at);
        if (op != OP_MUL)
            term = element_of(&lines->operands[op == OP_FMA], &lines->slacks[op == OP_FMA], at);
        union scalar total, slack;
        tensor_read_reals(&lines->value, at, 1, &total);
        if (op_has(op, TRAIT_EXACT))
            drift.inherited = fmax(drift.inherited, term.slack);
        else
            take_step(&drift, factor, term, total.real, lines->node->dtype);
        is_unknown |= isinf(factor.slack) || isinf(term.slack);
        slack.real = is_unknown             ? INFINITY
                     : isfinite(total.real) ? drift.inherited + drift.rounded
                                            : 0;
        tensor_write(&lines->slack, at, 1, &slack);
    }
}

static struct inexact ranked_element(const struct lines *lines, int64_t line, int64_t rank) {
    union scalar position;
    tensor_read(&lines->value, (line * lines->count) + rank, 1, &position);
    return element_of(&lines->operands[0], &lines->slacks[0],
                      (line * lines->length) + position.integer);
}

// A place is in doubt if an element beside it in the order is near enough to take it.
static void ranking_slack(int64_t line, int one, const void *data) {
    (void)one;
    const struct lines *lines = data;
    double reach = 0, last = ranked_element(lines, line, lines->count - 1).value;
    int64_t near_last = 0;
    for (int64_t at = line * lines->length; at < (line + 1) * lines->length; at++)
        reach = fmax(reach, 2 * element_of(&lines->operands[0], &lines->slacks[0], at).slack);
    for (int64_t at = line * lines->length; at < (line + 1) * lines->length; at++)
        near_last +=
            fabs(element_of(&lines->operands[0], &lines->slacks[0], at).value - last) <= reach;
    for (int64_t rank = 0; reach > 0 && rank < lines->count; rank++) {
        double own = ranked_element(lines, line, rank).value;
        bool is_in_doubt = isinf(reach) || (rank == lines->count - 1 && near_last > 1);
        for (int64_t other = rank - 1; other <= rank + 1; other += 2)
            is_in_doubt |= other >= 0 && other < lines->count &&
                           fabs(ranked_element(lines, line, other).value - own) <= reach;
        if (is_in_doubt)
            tensor_write(&lines->slack, (line * lines->count) + rank, 1,
                         &(union scalar){.real = INFINITY});
    }
}

void line_slack(const struct node *node, const struct tensor *operands, const struct tensor *slacks,
                const struct tensor *value, const struct tensor *slack, int threads) {
    struct lines lines = lines_of(node, operands, value);
    lines.slack = axis_last(node, slack);
    for (int i = 0; i < node->operand_count; i++)
        lines.slacks[i] = axis_last(node, &slacks[i]);
    for_each_run(count_lines(&lines), 1, threads, node->op == OP_SCAN ? scan_slack : ranking_slack,
                 &lines);
}
