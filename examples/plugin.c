// A pass in C, for what a rule cannot say: it searches for the cheapest order in which to multiply
// a chain of matrices. examples/plugin.sh loads it.
//
//     cc -shared -fPIC plugin.c -o plugin.so $(pkg-config --cflags --libs gradfuse)
#include <gradfuse/jit.h>

#include <string.h>

enum {
    MAX_FACTORS = 16
};

struct chain {
    jit_graph *graph;
    jit_value *const *values;
    int value_count;
    jit_value *factors[MAX_FACTORS];
    int count;
    int split[MAX_FACTORS][MAX_FACTORS]; // the last factor on the left, in the best product of i..j
};

static bool has_attribute(const jit_graph *graph, const jit_value *value, const char *name,
                          const char *expected) {
    char *text = NULL;
    bool equal =
        jit_value_attribute(graph, value, name, &text) == JIT_OK && strcmp(text, expected) == 0;
    jit_text_release(text);
    return equal;
}

static bool is_matrix(const jit_value *value) {
    return jit_value_dtype(value) == JIT_F32 && jit_value_rank(value) == 2 &&
           jit_value_extent(value, 0) >= 0 && jit_value_extent(value, 1) >= 0;
}

static bool is_product(const jit_graph *graph, const jit_value *value) {
    return jit_value_is_op(graph, value, "builtin.matmul") && is_matrix(value) &&
           is_matrix(jit_value_operand(value, 0)) && is_matrix(jit_value_operand(value, 1)) &&
           has_attribute(graph, value, "transpose_a", "false") &&
           has_attribute(graph, value, "transpose_b", "false");
}

// Whether `value` is a product that only one other product uses.
static bool is_link(const struct chain *chain, const jit_value *value) {
    if (!is_product(chain->graph, value))
        return false;
    int uses = 0;
    for (int i = 0; i < chain->value_count; i++)
        for (int j = 0; jit_value_operand(chain->values[i], j); j++)
            if (jit_value_operand(chain->values[i], j) == value)
                uses += is_product(chain->graph, chain->values[i]) ? 1 : 2;
    return uses == 1;
}

// Takes `product` apart into factors, for as long as there is room.
static void collect_factors(struct chain *chain, jit_value *product) {
    chain->factors[0] = product;
    chain->count = 1;
    for (int i = 0; i < chain->count && chain->count < MAX_FACTORS;) {
        jit_value *factor = chain->factors[i];
        if (factor != product && !is_link(chain, factor)) {
            i++;
            continue;
        }
        for (int j = chain->count++; j > i; j--)
            chain->factors[j] = chain->factors[j - 1];
        chain->factors[i] = jit_value_operand(factor, 0);
        chain->factors[i + 1] = jit_value_operand(factor, 1);
    }
}

static void find_best_order(struct chain *chain) {
    double cost[MAX_FACTORS][MAX_FACTORS] = {{0}};
    for (int length = 2; length <= chain->count; length++) {
        for (int i = 0, j = length - 1; j < chain->count; i++, j++) {
            double result = (double)jit_value_extent(chain->factors[i], 0) *
                            (double)jit_value_extent(chain->factors[j], 1);
            for (int k = i; k < j; k++) {
                double total = cost[i][k] + cost[k + 1][j] +
                               result * (double)jit_value_extent(chain->factors[k], 1);
                if (k == i || total < cost[i][j]) {
                    cost[i][j] = total;
                    chain->split[i][j] = k;
                }
            }
        }
    }
}

// NULL on an error, which the next call that is given it reports.
static jit_value *multiply(const struct chain *chain, int first, int last) {
    if (first == last)
        return chain->factors[first];
    int split = chain->split[first][last];
    jit_value *sides[] = {multiply(chain, first, split), multiply(chain, split + 1, last)};
    jit_value *product = NULL;
    jit_graph_apply(chain->graph, "builtin.matmul($0, $1)", sides, 2, &product);
    return product;
}

static jit_status order_matmuls(jit_graph *graph, void *data) {
    (void)data;
    struct chain chain = {.graph = graph};
    jit_status status = jit_graph_values(graph, &chain.values, &chain.value_count);
    for (int i = 0; status == JIT_OK && i < chain.value_count; i++) {
        jit_value *value = chain.values[i];
        if (!is_product(graph, value) || is_link(&chain, value))
            continue;
        collect_factors(&chain, value);
        find_best_order(&chain);
        status = jit_graph_replace(graph, value, multiply(&chain, 0, chain.count - 1));
    }
    return status;
}

jit_status jit_plugin_register(jit_rules *rules) {
    jit_pass pass = {.size = sizeof pass,
                     .name = "order_matmuls",
                     .version = "1",
                     .after = "simplify",
                     .run = order_matmuls};
    return jit_rules_add_pass(rules, &pass);
}
