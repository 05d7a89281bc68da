#include "jit/run/index_checks.h"

#include "ir/index_check.h"
#include "jit/compile/planning.h"

#include <string.h>

static bool accepts(const struct node *node, struct index_range range, const int64_t *symbols) {
    int64_t high = 0;
    return node->op == OP_CHECK_INDEX && strcmp(node->attributes[2]->text, range.op) == 0 &&
           dim_evaluate(node_dim(node, 1), symbols, &high) && high == range.high;
}

// Code serves every graph of its form, so only the caller's own can tell where the op was written.
static const char *places_of(struct context *context, const struct binding_site *site,
                             struct index_range range) {
    enum {
        MOST_SHOWN = 4
    };
    const struct graph *graph = expanded_copy(context, site->graph);
    node_list order = graph ? graph_order(context, graph) : (node_list){0};
    struct text places = {0};
    for (int i = 0, shown = 0; i < order.count && shown <= MOST_SHOWN; i++) {
        const struct node *node = order.items[i];
        if (node->place && accepts(node, range, site->symbols)) {
            append(context, &places, "%s%s", shown ? " or " : "",
                   shown < MOST_SHOWN ? node->place : "later");
            shown++;
        }
    }
    return places.bytes;
}

void clear_index_checks(const struct frame *frame) {
    for (int64_t i = 0; i < frame->plan.executable->checks.count; i++) {
        frame->extremes[2 * i] = INT64_MAX;
        frame->extremes[(2 * i) + 1] = INT64_MIN;
    }
}

void report_index_checks(struct context *context, const struct frame *frame,
                         const struct binding_site *site) {
    const struct executable *executable = frame->plan.executable;
    for (int64_t i = 0; i < executable->checks.count; i++) {
        const struct executable_check *check = &executable->checks.items[i];
        struct index_range range = {executable_bytes(executable, check->op).data,
                                    frame->plan.values[check->low],
                                    frame->plan.values[check->high]};
        int64_t lowest = frame->extremes[2 * i], highest = frame->extremes[(2 * i) + 1];
        if (lowest >= range.low && highest < range.high)
            continue;
        const char *outer = context->place;
        context->place = places_of(context, site, range);
        refuse_index(context, range, lowest < range.low ? lowest : highest);
        context->place = outer;
        return;
    }
}
