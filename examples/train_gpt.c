// Trains a small GPT on the letters of two sentences, and then lets it write.
//
// One program is a whole training step, in which AdamW updates the weights in place. Another gives
// one letter, with a KV cache. The programs share their tensors by name.
#include <gradfuse/jit.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPERANDS(...)                                                                              \
    (jit_value *[]){__VA_ARGS__}, sizeof(jit_value *[]){__VA_ARGS__} / sizeof(void *)
#define APPLY(expression, ...) apply(expression, OPERANDS(__VA_ARGS__))

enum {
    LAYERS = 2,
    WEIGHTS = 2 + 4 * LAYERS,
    CONTEXT = 48,
    STEPS = 200,
    MOST_PORTS = 64
};

static const char corpus[] = "A compiler reads a graph, fuses what it can, and emits one kernel. "
                             "A cache keeps the keys, so each new letter costs only one row. ";

// The model has a width of 64, in 4 heads. A batch is 8 stretches of the text, from random places.
static const char definitions[] =
    "gradfuse 1\n"
    "inline def heads(x) = transpose(reshape(x, shape(x)[:2] + [4, 16]), 1, 2)\n"
    "inline def project(x, w) = [heads(part) for part in split(linear(rms_norm(x), w), 3)]\n"
    "inline def attend(x, q, k, v, w, first):\n"
    "    p = softmax(causal(matmul(q, k, transpose_b=true) / 4, first))\n"
    "    return x + linear(reshape(transpose(matmul(p, v), 1, 2), shape(x)), w)\n"
    "inline def mlp(x, up, down) = x + linear(gelu(linear(rms_norm(x), up)), down)\n"
    "inline def batch(text, step, shift):\n"
    "    starts = s64(philox(1, step, positions([8, 1], 0)))\n"
    "    return take(text, (starts + iota(48) + shift) % shape(text)[0])\n"
    "inline def draw(logits, seed):\n"
    "    uniform = (f64(philox(seed, 0, iota(128))) + 0.5) / 2 ** 32\n"
    "    return argmax(f64(logits) - log(-log(uniform)))\n";

// The letters and the positions, and then these four for each layer.
static const char *const weight_types[] = {"f32[128, 64]", "f32[48, 64]",  "f32[192, 64]",
                                           "f32[64, 64]",  "f32[256, 64]", "f32[64, 256]"};

static jit_graph *graph; // the one that is being built
static jit_value *weights[WEIGHTS];
static struct {
    char name[16];
    void *data;
} memory[MOST_PORTS];

static void check(jit_status status) {
    if (status != JIT_OK) {
        fprintf(stderr, "%s\n", jit_last_error());
        exit(1);
    }
}

static const char *numbered(const char *stem, int number) {
    static char name[16];
    snprintf(name, sizeof name, "%s%d", stem, number);
    return name;
}

static const char *weight_type(int i) {
    return weight_types[i < 2 ? i : 2 + (i - 2) % 4];
}

static jit_value *input(const char *name, const char *type) {
    jit_value *value;
    check(jit_graph_input(graph, name, type, &value));
    return value;
}

static jit_value *apply(const char *expression, jit_value **operands, int count) {
    jit_value *value;
    check(jit_graph_apply(graph, expression, operands, count, &value));
    return value;
}

// Appends to a cache where it lies, and gives all that it holds.
static jit_value *cached(const char *name, jit_value *row, jit_value *at) {
    jit_value *old = input(name, "f32[1, 4, 48, 16]");
    jit_value *all = APPLY("scatter_set($0, [none, none, $1 + iota(1)], $2)", old, at, row);
    check(jit_graph_update(graph, name, all, old));
    return all;
}

// The logits after each of `letters`, which start at the position `first`.
static jit_value *model(jit_value *letters, jit_value *first, bool caches) {
    jit_value *x = APPLY("embedding($0, $2) + take($1, $3 + iota(shape($2)[1]))", weights[0],
                         weights[1], letters, first);
    for (int layer = 0; layer < LAYERS; layer++) {
        jit_value **w = &weights[2 + 4 * layer], *qkv[3];
        check(jit_graph_apply_list(graph, "project($0, $1)", OPERANDS(x, w[0]), qkv, 3));
        for (int i = 1; caches && i < 3; i++)
            qkv[i] = cached(numbered(i == 1 ? "keys" : "values", layer), qkv[i], first);
        x = APPLY("attend($0, $1, $2, $3, $4, $5)", x, qkv[0], qkv[1], qkv[2], w[1], first);
        x = APPLY("mlp($0, $1, $2)", x, w[2], w[3]);
    }
    return APPLY("linear(rms_norm($0), $1)", x, weights[0]);
}

static void build_start(void) {
    for (int i = 0; i < WEIGHTS; i++) {
        jit_value *seed = apply(numbered("", i), NULL, 0);
        jit_value *noise = APPLY("randn(shape($0), $1) * 0.05", weights[i], seed);
        check(jit_graph_update(graph, numbered("w", i), noise, weights[i]));
    }
}

static void build_training(void) {
    jit_value *text, *step = input("step", "s64[]"), *next = APPLY("$0 + 1", step);
    jit_tensor letters = {(void *)corpus, JIT_U8, 1, (int64_t[]){sizeof corpus - 1}, NULL};
    check(jit_graph_constant(graph, &letters, &text));
    jit_value *logits = model(APPLY("batch($0, $1, 0)", text, step), apply("0", NULL, 0), false);
    jit_value *loss = APPLY("cross_entropy($0, batch($1, $2, 1))", logits, text, step);
    check(jit_graph_output(graph, "loss", loss, NULL));
    check(jit_graph_update(graph, "step", next, step));
    for (int i = 0; i < WEIGHTS; i++) {
        jit_value *old[] = {weights[i], input(numbered("m", i), weight_type(i)),
                            input(numbered("v", i), weight_type(i))},
                  *new[3];
        check(jit_graph_apply_list(graph, "adamw($0, gradients($4, $0), $1, $2, $3, lr=3e-3)",
                                   OPERANDS(old[0], old[1], old[2], next, loss), new, 3));
        for (int j = 0; j < 3; j++)
            check(jit_graph_update(graph, numbered((const char *[]){"w", "m", "v"}[j], i), new[j],
                                   old[j]));
    }
}

static void build_writing(void) {
    jit_value *letter = input("letter", "s64[1, 1]"), *at = input("at", "s64[]");
    jit_value *logits = model(letter, at, true);
    check(jit_graph_update(graph, "letter", APPLY("draw($0 / 0.5, $1)", logits, at), letter));
    check(jit_graph_update(graph, "at", APPLY("$0 + 1", at), at));
}

static jit_program *compile(const jit_rules *rules, void (*build)(void)) {
    jit_program *program;
    check(jit_graph_create(rules, &graph));
    for (int i = 0; i < WEIGHTS; i++)
        weights[i] = input(numbered("w", i), weight_type(i));
    build();
    check(jit_compile_graph(graph, NULL, &program));
    jit_graph_release(graph);
    return program;
}

// The tensor of that name, which starts as `bytes` of zeros.
static void *named(const char *name, size_t bytes) {
    int i = 0;
    while (memory[i].data && strcmp(memory[i].name, name) != 0)
        i++;
    if (!memory[i].data) {
        snprintf(memory[i].name, sizeof memory[i].name, "%s", name);
        memory[i].data = calloc(1, bytes);
    }
    return memory[i].data;
}

// An output has the name of the input that it updates, and so gets the same memory.
static void run(const jit_program *program) {
    jit_program_info info = {.size = sizeof info};
    jit_port ports[2 * MOST_PORTS];
    jit_tensor tensors[2 * MOST_PORTS];
    check(jit_program_query(program, &info));
    for (int i = 0, inputs = info.input_count; i < inputs + info.output_count; i++) {
        jit_port *port = &ports[i];
        port->size = sizeof *port;
        check(i < inputs ? jit_program_input(program, i, NULL, port)
                         : jit_program_output(program, i - inputs, NULL, port));
        int64_t elements = port->rank ? port->shape[0] * port->strides[0] : 1;
        void *data = named(port->name, (size_t)(elements * jit_dtype_bits(port->dtype) / 8));
        tensors[i] = (jit_tensor){data, port->dtype, port->rank, port->shape, NULL};
    }
    check(jit_program_run(program, tensors, info.input_count, tensors + info.input_count,
                          info.output_count, NULL));
}

int main(void) {
    jit_rules *rules;
    check(jit_rules_create(&rules));
    check(jit_rules_parse(rules, definitions, strlen(definitions), "definitions"));
    jit_program *start = compile(rules, build_start), *train = compile(rules, build_training),
                *write = compile(rules, build_writing);

    run(start);
    for (int step = 1; step <= STEPS; step++) {
        run(train);
        if (step == 1 || step % 50 == 0)
            printf("step %3d  loss %.3f\n", step, *(float *)named("loss", sizeof(float)));
    }

    // The program replaces a letter by the next, and the prompt overrules it while it lasts.
    char written[CONTEXT + 1] = "A com";
    int64_t *letter = named("letter", sizeof *letter);
    for (int at = 0; at < CONTEXT; at++) {
        *letter = written[at] ? written[at] : *letter;
        written[at] = (char)*letter;
        run(write);
    }
    puts(written);

    jit_program_release(start);
    jit_program_release(train);
    jit_program_release(write);
    jit_rules_release(rules);
    return strstr(corpus, written) ? 0 : 1;
}
