// Capturing a region of elementwise ops.
#include "passes/rewrite/match.h"

static bool is_operand_of(const struct node *user, const struct node *node) {
    for (int i = 0; i < user->operand_count; i++)
        if (user->operands[i] == node)
            return true;
    return false;
}

// A call is elementwise if all of its body is, but for constants and for spreading scalars.
static bool has_elementwise_body(struct graph *graph, struct node *call) {
    node_list reached = {0};
    struct node *body = expand_call(graph, call, true);
    if (!body)
        abandon(graph->context, FAILURE_INTERNAL, "a call has no body");
    PUSH(graph->context, reached, body);
    for (int i = 0; i < reached.count; i++) {
        struct node *node = reached.items[i];
        bool spread = node->op == OP_BROADCAST && node->operands[0]->rank == 0;
        if (is_operand_of(call, node) ? node->rank == 0 || same_shape(node, call)
                                      : node->op == OP_CONSTANT && node->rank == 0)
            continue;
        if ((!spread && node_class(node) != CLASS_ELEMENTWISE) || is_operand_of(call, node) ||
            reached.count > 4 * MAX_REGION_NODES)
            return false;
        for (int j = 0; j < node->operand_count; j++)
            if (index_in(reached, node->operands[j]) < 0)
                PUSH(graph->context, reached, node->operands[j]);
    }
    return call->operand_count > 0;
}

bool is_elementwise(struct matcher *matcher, struct node *node) {
    if (node->op != OP_CALL)
        return node_class(node) == CLASS_ELEMENTWISE;
    while (matcher->elementwise.count <= node->id)
        PUSH(matcher->graph->context, matcher->elementwise, 0);
    signed char *known = &matcher->elementwise.items[node->id];
    if (!*known)
        *known = has_elementwise_body(matcher->graph, node) ? 1 : -1;
    return *known > 0;
}

// The elementwise nodes nearest to a root, and what they use.
struct reach {
    struct node *nodes[4 * MAX_REGION_NODES]; // the root first
    bool inner[4 * MAX_REGION_NODES];
    int count;
};

static int place_in(const struct reach *reach, const struct node *node) {
    return index_in((node_list){(struct node **)reach->nodes, reach->count}, node);
}

static void explore(struct matcher *matcher, struct node *root, struct reach *reach) {
    reach->nodes[0] = root;
    reach->count = 1;
    for (int i = 0, inner = 0; i < reach->count; i++) {
        struct node *node = reach->nodes[i];
        reach->inner[i] = inner < MAX_REGION_NODES && same_shape(node, root) &&
                          reach->count + node->operand_count <= COUNT_OF(reach->nodes) &&
                          is_elementwise(matcher, node);
        inner += reach->inner[i];
        for (int j = 0; reach->inner[i] && j < node->operand_count; j++)
            if (place_in(reach, node->operands[j]) < 0)
                reach->nodes[reach->count++] = node->operands[j];
    }
}

struct capture {
    const struct expression *pattern;
    const struct reach *reach;
    struct node **holes;
    int chosen;
    const struct goal *next;
};

// Adds the inner nodes between `node` and the holes to the region, operands first. Gives an input
// that is neither a hole nor uniform, if there is one. The reach bounds the depth.
static struct node *collect(struct context *context, const struct reach *reach,
                            struct region *region, struct node *node, bool *used) {
    int hole = index_in(region->holes, node);
    if (hole >= 0)
        used[hole] = true;
    if (hole >= 0 || index_in(region->nodes, node) >= 0)
        return NULL;
    if (!reach->inner[place_in(reach, node)])
        return splat_source(node) ? NULL : node;
    struct node *stray = NULL;
    for (int i = 0; i < node->operand_count; i++) {
        struct node *found = collect(context, reach, region, node->operands[i], used);
        stray = stray ? stray : found;
    }
    PUSH(context, region->nodes, node);
    return stray;
}

static bool close_region(struct matcher *matcher, const struct capture *capture) {
    struct context *context = matcher->graph->context;
    struct region *region = NEW(context, struct region, 1);
    for (int i = 0; i < capture->chosen; i++)
        PUSH(context, region->holes, capture->holes[i]);
    bool *used = NEW(context, bool, capture->chosen);
    struct node *stray = collect(context, capture->reach, region, capture->reach->nodes[0], used);
    for (int i = 0; i < capture->chosen; i++)
        if (!used[i])
            return MISS(matcher, "one input of @%s lies behind another", capture->pattern->name);
    if (stray && !capture->pattern->integer)
        return MISS(matcher, "@%s has another input, %s; a final `...` would allow that",
                    capture->pattern->name, describe(matcher, value_tensor(stray)));
    scope_bind(&matcher->scope, capture->pattern->name,
               (struct value){.kind = VALUE_REGION, .region = region});
    return solve(matcher, capture->next);
}

// Tries each value for the next input, from the furthest, so that the region is as large as it can
// be.
static bool choose_hole(struct matcher *matcher, const struct goal *goal) {
    struct capture capture = *(const struct capture *)goal->data;
    if (capture.chosen == capture.pattern->items.count)
        return close_region(matcher, &capture);
    const struct reach *reach = capture.reach;
    int index = capture.chosen++;
    struct goal then = {.resume = choose_hole, .data = &capture};
    for (int inner = 0; inner < 2; inner++) {
        for (int i = reach->count - 1; i > 0; i--) {
            struct node *node = reach->nodes[i];
            if (reach->inner[i] != inner || !same_shape(node, reach->nodes[0]) ||
                (node->rank > 0 ? splat_source(node) != NULL : node->op == OP_CONSTANT) ||
                index_in((node_list){capture.holes, index}, node) >= 0)
                continue;
            capture.holes[index] = node;
            struct value value = value_tensor(node);
            if (solve(matcher,
                      &(struct goal){&capture.pattern->items.items[index], &value, 1, NULL, &then}))
                return true;
        }
    }
    return MISS(matcher, "no input of the region at %s fits @%s",
                describe(matcher, value_tensor(reach->nodes[0])), capture.pattern->name);
}

bool match_region(struct matcher *matcher, const struct expression *pattern, struct node *node,
                  const struct goal *next) {
    struct reach reach;
    struct node *holes[pattern->items.count];
    explore(matcher, node, &reach);
    struct capture capture = {pattern, &reach, holes, 0, next};
    return solve(matcher, &(struct goal){.resume = choose_hole, .data = &capture});
}
