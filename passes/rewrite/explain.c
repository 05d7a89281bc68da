// Trying one rule on its own, and telling why it does not fire.
#include "passes/rewrite.h"
#include "passes/rewrite/match.h"

#include <limits.h>
#include <string.h>

// Of the values that an explanation lists.
enum {
    MAX_EXPLAINED = 50
};

static struct matcher explaining_matcher(struct graph *graph, const struct rule *rule) {
    struct survey *survey = survey_graph(graph);
    return (struct matcher){.graph = graph,
                            .expand = rule_follows_expand(rule),
                            .usage = &survey->usage,
                            .survey = survey,
                            .names = text_node_names(graph->context, graph)};
}

bool rewrite_once(struct graph *graph, const struct rule *rule, const char **reason) {
    struct matcher matcher = explaining_matcher(graph, rule);
    node_list order = matcher.survey->order;
    // From the outputs, so that a pattern is found whole even if a part of it matches too.
    for (int i = order.count - 1; i >= 0; i--)
        if (heads_agree(&matcher, rule->left.items[0].value, order.items[i]) &&
            match_rule(&matcher, rule, order.items[i]))
            return apply_edits(matcher.survey, matcher.edits.items, matcher.edits.count) != NULL;
    *reason = matcher.reason ? matcher.reason : "no value has the op of its first root";
    return false;
}

static bool is_named(const struct matcher *matcher, const struct node *node, const char *name) {
    const struct graph *graph = matcher->graph;
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].node == node && strcmp(graph->outputs.items[i].name, name) == 0)
            return true;
    const char *printed = matcher->names[node->id];
    return (node->name && strcmp(node->name, name) == 0) || (printed && strcmp(printed, name) == 0);
}

bool explain_rule(struct graph *graph, const struct rule *rule, const char *value,
                  struct text *log) {
    struct matcher matcher = explaining_matcher(graph, rule);
    node_list order = matcher.survey->order;
    int found = 0;
    for (int i = 0; i < order.count; i++) {
        struct node *node = order.items[i];
        if (value ? !is_named(&matcher, node, value)
                  : !heads_agree(&matcher, rule->left.items[0].value, node))
            continue;
        if (++found > MAX_EXPLAINED)
            continue;
        matcher.reason = NULL;
        const char *name = describe(&matcher, value_tensor(node));
        if (match_rule(&matcher, rule, node))
            append(graph->context, log, "# %s matches at %s\n", rule->name, name);
        else
            append(graph->context, log, "# %s does not fire at %s: %s\n", rule->name, name,
                   matcher.reason);
    }
    if (found > MAX_EXPLAINED)
        append(graph->context, log, "# and %d more values; ask about one as %s@VALUE\n",
               found - MAX_EXPLAINED, rule->name);
    return found > 0;
}

static void note_attempt(struct matcher *matcher, const struct rule *rule, struct node *node,
                         struct near_miss *miss) {
    struct context *context = matcher->graph->context;
    matcher->reason = NULL;
    bool matches = match_rule(matcher, rule, node);
    int progress = matches ? INT_MAX : matcher->reason ? 1 + matcher->furthest : 0;
    if (progress <= miss->progress)
        return;
    miss->progress = progress;
    miss->text = formatted(
        context, "its nearest miss is at %s%s%s: %s", describe(matcher, value_tensor(node)),
        node->place ? ", " : "", node->place ? node->place : "",
        matches ? "it matches, but another rule rewrites that first" : matcher->reason);
}

const char *first_root_name(const struct rule *rule) {
    const struct expression *root = rule->left.items[0].value;
    return root->kind == EXPRESSION_CALL ? root->name : "region";
}

void find_near_misses(struct graph *graph, rule_list rules, struct near_miss *const *misses,
                      const char *phase) {
    struct matcher matcher = explaining_matcher(graph, rules.items[0]);
    node_list order = matcher.survey->order;
    for (int i = 0; i < rules.count; i++) {
        const struct rule *rule = rules.items[i];
        matcher.expand = rule_follows_expand(rule);
        for (int j = 0; j < order.count; j++)
            if (heads_agree(&matcher, rule->left.items[0].value, order.items[j]))
                note_attempt(&matcher, rule, order.items[j], misses[i]);
        if (!misses[i]->text)
            misses[i]->text = formatted(graph->context, "no value is a `%s` when `%s` runs",
                                        first_root_name(rule), phase);
    }
}
