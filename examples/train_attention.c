// Trains one attention layer with a learned bias to repeat the token that came three places before.
// The tokens are noise, so only the bias can say where to look.
#include <gradfuse/jit.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BATCH = 16,
    LENGTH = 24,
    WIDTH = 16,
    HEADS = 2,
    DELAY = 3,
    STEPS = 300
};
enum {
    TOKENS = BATCH * LENGTH * WIDTH,
    DISTANCES = 2 * LENGTH - 1
};

static void check(jit_status status) {
    if (status != JIT_OK) {
        fprintf(stderr, "%s\n", jit_last_error());
        exit(1);
    }
}

static jit_value *input(jit_graph *graph, const char *name, const char *type) {
    jit_value *value;
    check(jit_graph_input(graph, name, type, &value));
    return value;
}

static jit_value *apply(jit_graph *graph, const char *expression, jit_value *a, jit_value *b) {
    jit_value *value;
    check(jit_graph_apply(graph, expression, (jit_value *[]){a, b}, b ? 2 : 1, &value));
    return value;
}

// (x, target, table, weights) -> loss. Batch and length stay symbolic.
static jit_graph *build_model(int64_t *weight_count) {
    jit_graph *graph;
    char type[32];
    check(jit_graph_create(NULL, &graph));
    snprintf(type, sizeof type, "f32[B, L, %d]", WIDTH);
    jit_value *x = input(graph, "x", type), *target = input(graph, "target", type), *y;
    jit_value *table = input(graph, "table", "f32[2*L - 1]");
    jit_attention_layer layer = {
        .size = sizeof layer,
        .query = x,
        .key = x,
        .value = x,
        .heads = HEADS,
        .query_width = WIDTH,
        .key_width = WIDTH,
        .value_width = WIDTH,
        .output_width = WIDTH,
        .output_bias = true,
        .causal = true,
        // One learned number for each distance from a query back to a key.
        .mask = apply(graph, "take($0, positions([L, L], 0) - iota(L) + (L - 1))", table, NULL),
    };
    check(jit_attention_layer_weight_count(&layer, weight_count));
    snprintf(type, sizeof type, "f32[%d]", (int)*weight_count);
    layer.weights = input(graph, "weights", type);
    check(jit_graph_attention_layer(graph, &layer, &y, NULL));
    check(jit_graph_output(graph, "loss", apply(graph, "mean(square($0 - $1))", y, target), NULL));
    return graph;
}

// (x, target, table, weights, d_loss) -> (loss, d_table, d_weights)
static jit_program *compile_step(const jit_graph *model) {
    const char *const trained[] = {"table", "weights"};
    jit_gradient_options options = {.size = sizeof options, .inputs = trained, .input_count = 2};
    jit_graph *joint;
    jit_program *program;
    check(jit_graph_differentiate(model, &options, &joint, NULL));
    check(jit_compile_graph(joint, NULL, &program));
    jit_graph_release(joint);
    return program;
}

static float noise(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) / (1 << 23) - 1;
}

static void make_batch(float *x, float *target) {
    for (int i = 0; i < TOKENS; i++) {
        x[i] = noise();
        target[i] = i / WIDTH % LENGTH >= DELAY ? x[i - DELAY * WIDTH] : 0;
    }
}

struct parameter {
    int64_t count;
    float *values, *gradient, *mean_square;
};

static struct parameter make_parameter(int64_t count, float spread) {
    float *memory = calloc(3 * (size_t)count, sizeof(float));
    if (!memory)
        exit(1);
    for (int64_t i = 0; i < count; i++)
        memory[i] = spread * noise();
    return (struct parameter){count, memory, memory + count, memory + 2 * count};
}

// One step of RMSProp.
static void descend(const struct parameter *parameter, float rate) {
    for (int64_t i = 0; i < parameter->count; i++) {
        float gradient = parameter->gradient[i];
        parameter->mean_square[i] += 0.1f * (gradient * gradient - parameter->mean_square[i]);
        parameter->values[i] -= rate * gradient / (sqrtf(parameter->mean_square[i]) + 1e-8f);
    }
}

int main(void) {
    int64_t weight_count;
    jit_graph *model = build_model(&weight_count);
    jit_program *program = compile_step(model);

    static float x[TOKENS], target[TOKENS];
    struct parameter table = make_parameter(DISTANCES, 0);
    struct parameter weights = make_parameter(weight_count, 0.2f);
    float loss = 0, first_loss = 0, one = 1;
    const int64_t shape[] = {BATCH, LENGTH, WIDTH};
    const jit_tensor inputs[] = {
        {x, JIT_F32, 3, shape, NULL},
        {target, JIT_F32, 3, shape, NULL},
        {table.values, JIT_F32, 1, &table.count, NULL},
        {weights.values, JIT_F32, 1, &weights.count, NULL},
        {&one, JIT_F32, 0, NULL, NULL},
    };
    const jit_tensor outputs[] = {
        {&loss, JIT_F32, 0, NULL, NULL},
        {table.gradient, JIT_F32, 1, &table.count, NULL},
        {weights.gradient, JIT_F32, 1, &weights.count, NULL},
    };
    for (int step = 0; step <= STEPS; step++) {
        make_batch(x, target);
        check(jit_program_run(program, inputs, 5, outputs, 3, NULL));
        descend(&table, 0.05f);
        descend(&weights, 0.005f);
        first_loss = step == 0 ? loss : first_loss;
        if (step % 30 == 0)
            printf("step %3d  loss %.4f\n", step, loss);
    }

    const float *by_distance = table.values + LENGTH - 1;
    int favourite = 0;
    for (int distance = 1; distance < LENGTH; distance++)
        favourite = by_distance[distance] > by_distance[favourite] ? distance : favourite;
    printf("the bias is largest %d places back\n", favourite);

    free(table.values);
    free(weights.values);
    jit_program_release(program);
    jit_graph_release(model);
    return favourite == DELAY && loss < first_loss / 4 ? 0 : 1;
}
