#include "tests/support/rewriting.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *with_version(const char *text) {
    char *whole = NULL;
    assert_true(asprintf(&whole, "gradfuse 1\n%s", text) > 0);
    return whole;
}

jit_status parse_graph_text(const jit_rules *rules, const char *text, jit_graph **graph) {
    char *whole = with_version(text);
    jit_status status = jit_graph_parse(rules, whole, strlen(whole), "t.gf", graph);
    free(whole);
    return status;
}

jit_status parse_rules_text(jit_rules *rules, const char *text) {
    char *whole = with_version(text);
    jit_status status = jit_rules_parse(rules, whole, strlen(whole), "t.rules");
    free(whole);
    return status;
}

jit_graph *parsed_graph(const jit_rules *rules, const char *text) {
    jit_graph *graph = NULL;
    if (parse_graph_text(rules, text, &graph) != JIT_OK)
        fail_msg("%s", jit_last_error());
    return graph;
}

jit_rules *parsed_rules(const char *text) {
    jit_rules *rules = NULL;
    if (jit_rules_create(&rules) != JIT_OK || parse_rules_text(rules, text) != JIT_OK)
        fail_msg("%s", jit_last_error());
    return rules;
}

const char *graph_text(const jit_graph *graph) {
    static struct context context;
    context_release(&context);
    return text_print_graph(&context, graph->graph);
}

static const char *nameless_text(struct context *context, const jit_graph *handle) {
    struct graph *graph = graph_clone(context, handle->graph, NULL);
    node_list order = graph_order(context, graph);
    for (int i = 0; i < order.count; i++)
        order.items[i]->name = NULL;
    for (int i = 0; i < graph->inputs.count; i++)
        graph->inputs.items[i].role = ROLE_DATA;
    return text_print_graph(context, graph);
}

void assert_same_structure(const jit_graph *actual, const jit_graph *expected) {
    struct context context = {0};
    assert_string_equal(nameless_text(&context, actual), nameless_text(&context, expected));
    context_release(&context);
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("expected \"%s\" in:\n%s", part, text);
}
