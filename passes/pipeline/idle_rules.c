#include "passes/pipeline/idle_rules.h"

struct watched_rule {
    const struct rule *rule;
    bool has_fired;
    struct near_miss miss;
};

static struct watched_rule *find_watched(const struct idle_rules *idle, const struct rule *rule) {
    return table_find(&idle->by_rule, (const void *)&rule, sizeof(struct rule *));
}

static struct watched_rule *watch(struct idle_rules *idle, struct context *context,
                                  const struct rule *rule) {
    struct watched_rule *watched = find_watched(idle, rule);
    if (watched)
        return watched;
    watched = duplicate(context, &(struct watched_rule){rule}, sizeof *watched);
    *table_slot(context, &idle->by_rule, (const void *)&rule, sizeof(struct rule *)) = watched;
    PUSH(context, idle->watched, watched);
    return watched;
}

void watch_rules(struct idle_rules *idle, struct graph *graph, rule_list rules, const char *step) {
    rule_list unfired = {0};
    LIST(struct near_miss *) misses = {0};
    for (int i = 0; i < rules.count; i++) {
        struct watched_rule *watched =
            rules.items[i]->builtin ? NULL : watch(idle, graph->context, rules.items[i]);
        if (!watched || watched->has_fired)
            continue;
        PUSH(graph->context, unfired, watched->rule);
        PUSH(graph->context, misses, &watched->miss);
    }
    if (idle->finds_misses && unfired.count > 0)
        find_near_misses(graph, unfired, misses.items, step);
}

void record_firings(struct idle_rules *idle, rule_list rules, const int *firings) {
    for (int i = 0; i < rules.count; i++)
        if (!rules.items[i]->builtin && firings[i] > 0)
            find_watched(idle, rules.items[i])->has_fired = true;
}

name_list idle_rule_warnings(const struct idle_rules *idle, struct context *context) {
    name_list warnings = {0};
    for (int i = 0; i < idle->watched.count; i++) {
        const struct watched_rule *watched = idle->watched.items[i];
        const char *miss = watched->miss.text;
        if (!watched->has_fired)
            PUSH(context, warnings,
                 formatted(context, "%s: the rule `%s` never fired%s%s",
                           position_text(context, watched->rule->position), watched->rule->name,
                           miss ? "; " : "", miss ? miss : ""));
    }
    return warnings;
}
