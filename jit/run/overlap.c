#include "jit/run/overlap.h"

#include <stdlib.h>

// Beyond any address space, and small enough that sums of a few spans in bits cannot overflow.
static const int64_t max_span_bits = (int64_t)1 << 59;

enum {
    SEARCH_STEPS = 1 << 14
};

// Is there a sum of stride * x, with each x from 0 to its `most`, that equals a given total?
struct equation {
    int count;
    struct summand {
        int64_t stride, most;
        int64_t reach, divisor; // of the summands from this one on: the largest sum, and the gcd
    } summands[2 * MAX_RANK + 2];
    int steps_left;
};

// Keeps the strides distinct and decreasing.
static void add_summand(struct equation *equation, int64_t stride, int64_t most) {
    if (stride == 0 || most == 0)
        return;
    int i = 0;
    while (i < equation->count && equation->summands[i].stride > stride)
        i++;
    if (i < equation->count && equation->summands[i].stride == stride) {
        equation->summands[i].most += most;
        return;
    }
    for (int j = equation->count++; j > i; j--)
        equation->summands[j] = equation->summands[j - 1];
    equation->summands[i] = (struct summand){stride, most};
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static bool search(struct equation *equation, int i, int64_t total) {
    const struct summand *summand = &equation->summands[i];
    if (total < 0 || total > summand->reach)
        return false;
    if (total == 0 || --equation->steps_left < 0)
        return true;
    if (total % summand->divisor != 0)
        return false;
    int64_t x = total / summand->stride < summand->most ? total / summand->stride : summand->most;
    for (; x >= 0 && total - x * summand->stride <= summand[1].reach; x--)
        if (search(equation, i + 1, total - x * summand->stride))
            return true;
    return false;
}

static bool may_have_solution(struct equation *equation, int64_t total) {
    equation->summands[equation->count] = (struct summand){0};
    for (int i = equation->count - 1; i >= 0; i--) {
        struct summand *summand = &equation->summands[i];
        summand->reach = summand[1].reach + summand->stride * summand->most;
        summand->divisor = greatest_common_divisor(summand->stride, summand[1].divisor);
    }
    equation->steps_left = SEARCH_STEPS;
    return search(equation, 0, total);
}

bool view_overlaps_itself(const struct view *view) {
    if (!view->strides)
        return false;
    // Two elements meet if steps along the axes cancel. The first axis that moves steps forward.
    for (int first = 0; first < view->rank; first++) {
        if (view->shape[first] == 1)
            continue;
        struct equation equation;
        equation.count = 0;
        int64_t total = -llabs(view->strides[first]);
        add_summand(&equation, -total, view->shape[first] - 2);
        for (int axis = first + 1; axis < view->rank; axis++) {
            int64_t stride = view->shape[axis] > 1 ? llabs(view->strides[axis]) : 0;
            add_summand(&equation, stride, 2 * (view->shape[axis] - 1));
            total += stride * (view->shape[axis] - 1);
        }
        if (total >= 0 && may_have_solution(&equation, total))
            return true;
    }
    return false;
}

// The bits that a tensor reaches before its `data`, and from there on.
struct span_bits {
    int64_t before, after;
};

static bool measure(const struct view *view, struct span_bits *span) {
    int64_t dense[MAX_RANK], bits = dtype_table[view->dtype].bits;
    const int64_t *strides = view_strides(view, dense);
    *span = (struct span_bits){0, bits};
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t reach = 0;
        if (__builtin_mul_overflow(strides[axis], (view->shape[axis] - 1) * bits, &reach) ||
            reach > max_span_bits || reach < -max_span_bits)
            return false;
        *(reach < 0 ? &span->before : &span->after) += llabs(reach);
        if (span->before + span->after > max_span_bits)
            return false;
    }
    return true;
}

// Counts in units of `unit` bits, each element's own included.
static void add_view(struct equation *equation, const struct view *view, int unit) {
    int64_t dense[MAX_RANK], width = dtype_table[view->dtype].bits / unit;
    const int64_t *strides = view_strides(view, dense);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1)
            add_summand(equation, llabs(strides[axis]) * width, view->shape[axis] - 1);
    add_summand(equation, 1, width - 1);
}

bool views_overlap(const struct view *a, const struct view *b) {
    struct span_bits of_a, of_b;
    int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
    if (!measure(a, &of_a) || !measure(b, &of_b))
        return true;
    if (distance > max_span_bits / 4 || distance < -max_span_bits / 4)
        return false;
    int a_bits = dtype_table[a->dtype].bits, b_bits = dtype_table[b->dtype].bits;
    int unit = a_bits < b_bits ? a_bits : b_bits;
    // Walking up from the start of `a` and down from the end of `b`, they meet if the walks cover
    // the way between.
    struct equation equation;
    equation.count = 0;
    add_view(&equation, a, unit);
    add_view(&equation, b, unit);
    return may_have_solution(&equation, (8 * distance + of_a.before + of_b.after) / unit - 1);
}

bool are_same_tensor(const struct view *a, const struct view *b) {
    if (a->data != b->data || a->rank != b->rank ||
        dtype_table[a->dtype].bits != dtype_table[b->dtype].bits)
        return false;
    int64_t a_dense[MAX_RANK], b_dense[MAX_RANK];
    const int64_t *a_strides = view_strides(a, a_dense), *b_strides = view_strides(b, b_dense);
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis] ||
            (a->shape[axis] > 1 && a_strides[axis] != b_strides[axis]))
            return false;
    return true;
}

static bool check_pair(struct context *context, const struct binding_site *site, int first,
                       int second, struct in_place_policy policy) {
    const struct view *a = site_view(site, first), *b = site_view(site, second);
    bool same = !site_is_output(site, first) && are_same_tensor(a, b);
    bool is_declared = updated_input(graph_port(site->graph, second)) == first;
    if (same ? is_declared || policy.allows(second - site->graph->inputs.count, first, policy.data)
             : !views_overlap(a, b))
        return true;
    return fail(context, FAILURE_INVALID, "%s %s %s; give it memory of its own",
                port_label(context, site->graph, second),
                same ? "cannot be computed in place of" : "overlaps",
                port_label(context, site->graph, first));
}

static bool find_range(struct context *context, const struct binding_site *site, int i,
                       struct address_range *range) {
    const struct view *view = site_view(site, i);
    uintptr_t address = (uintptr_t)view->data;
    uintptr_t element_bytes = (uintptr_t)(dtype_table[view->dtype].bits + 7) / 8;
    struct span_bits span = {0};
    const char *fault = NULL;
    if (!view->data)
        fault = "has no data";
    else if (address & (element_bytes - 1))
        fault = "is not aligned to the size of its elements";
    else if (!measure(view, &span) ||
             __builtin_sub_overflow(address, (span.before + 7) / 8, &range->low) ||
             __builtin_add_overflow(address, (span.after + 7) / 8, &range->high))
        fault = "has strides that reach beyond the address space";
    else if (site_is_output(site, i) && view_overlaps_itself(view))
        fault = "has strides that make its elements overlap";
    range->tensor = i;
    return !fault ||
           fail(context, FAILURE_INVALID, "%s %s", port_label(context, site->graph, i), fault);
}

struct address_range view_range(const struct view *view) {
    struct span_bits span = {0};
    measure(view, &span);
    uintptr_t address = (uintptr_t)view->data;
    return (struct address_range){address - ((span.before + 7) / 8),
                                  address + ((span.after + 7) / 8)};
}

bool check_addresses(struct context *context, const struct binding_site *site) {
    struct address_range range;
    for (int i = 0; i < site_count(site); i++)
        if (!view_is_empty(site_view(site, i)) && !find_range(context, site, i, &range))
            return false;
    return true;
}

// Shell's sort, since qsort() may allocate.
static void sort_ranges(struct address_range *ranges, int count) {
    int gap = 1;
    while (gap < count / 3)
        gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3) {
        for (int i = gap; i < count; i++) {
            struct address_range moving = ranges[i];
            int j = i;
            for (; j >= gap && ranges[j - gap].low > moving.low; j -= gap)
                ranges[j] = ranges[j - gap];
            ranges[j] = moving;
        }
    }
}

bool check_memory(struct context *context, const struct binding_site *site,
                  struct address_range *ranges, struct in_place_policy policy) {
    int count = 0;
    for (int i = 0; i < site_count(site); i++)
        if (!view_is_empty(site_view(site, i)) && !find_range(context, site, i, &ranges[count++]))
            return false;
    sort_ranges(ranges, count);
    for (int i = 0; i < count; i++) {
        for (int j = i + 1; j < count && ranges[j].low < ranges[i].high; j++) {
            int a = ranges[i].tensor, b = ranges[j].tensor;
            int first = a < b ? a : b, second = a < b ? b : a;
            if (site_is_output(site, second) && !check_pair(context, site, first, second, policy))
                return false;
        }
    }
    return true;
}
