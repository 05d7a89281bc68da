// A grouping policy as a plugin: every product stores its result, so none has an epilogue and no
// attention is fused. That is how a library of matmuls would run a graph.
//
//     cc -shared -fPIC policy.c -o policy.so $(pkg-config --cflags --libs gradfuse)
#include <gradfuse/jit.h>

static jit_status store_products(jit_graph *graph, void *data) {
    (void)data;
    jit_value *const *values = NULL;
    int count = 0;
    jit_status status = jit_graph_values(graph, &values, &count);
    for (int i = 0; status == JIT_OK && i < count; i++) {
        if (!jit_value_is_op(graph, values[i], "builtin.contract"))
            continue;
        jit_value *stored = NULL;
        status = jit_graph_apply(graph, "builtin.barrier($0)", &values[i], 1, &stored);
        if (status == JIT_OK)
            status = jit_graph_replace(graph, values[i], stored);
    }
    return status;
}

jit_status jit_plugin_register(jit_rules *rules) {
    jit_pass pass = {.size = sizeof pass,
                     .name = "store_products",
                     .version = "1",
                     .after = "fuse",
                     .run = store_products};
    return jit_rules_add_pass(rules, &pass);
}
