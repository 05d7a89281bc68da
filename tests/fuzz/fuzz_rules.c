#include "tests/fuzz/fuzz.h"

// Something for the rules to match. A rule may be wrong, so the graph is rewritten and not run.
static const char graph_text[] = "gradfuse 1\n"
                                 "input x: f32[B, 3]; input w: f32[3, 3]; input b: f32[3]\n"
                                 "h = matmul(x, transpose(w)) + b\n"
                                 "output y = sum(exp(h) * tanh(-h), 0) / 2\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    jit_rules *rules = NULL;
    jit_graph *graph = NULL, *optimized = NULL;
    insist(jit_rules_create(&rules) == JIT_OK, "the built-in rules");
    if (accepted(jit_rules_parse(rules, (const char *)data, size, "input")) &&
        accepted(jit_graph_parse(rules, graph_text, sizeof graph_text - 1, "graph", &graph)))
        accepted(jit_graph_optimize(graph, NULL, &optimized, NULL));
    jit_graph_release(optimized);
    jit_graph_release(graph);
    jit_rules_release(rules);
    return 0;
}
