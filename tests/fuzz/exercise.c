#include "tests/fuzz/fuzz.h"

#include <string.h>

// A few bytes can spell a large graph, and compiling that would only slow the search.
enum {
    MAX_COMPILED_TEXT = 1 << 14
};

void exercise_graph(const jit_rules *rules, const char *text, size_t size) {
    jit_graph *graph = NULL, *again = NULL;
    if (!accepted(jit_graph_parse(rules, text, size, "input", &graph)))
        return;
    char *printed = NULL, *tiles = NULL;
    if (accepted(jit_graph_dump(graph, JIT_STAGE_GRAPH, NULL, &printed))) {
        insist(jit_graph_parse(rules, printed, strlen(printed), "printed", &again) == JIT_OK,
               "the printed graph to read back");
        if (strlen(printed) <= MAX_COMPILED_TEXT)
            accepted(jit_graph_dump(graph, JIT_STAGE_TILE, NULL, &tiles));
    }
    jit_text_release(tiles);
    jit_text_release(printed);
    jit_graph_release(again);
    jit_graph_release(graph);
}
