// Trains a small GPT on the letters of two sentences, and then lets it write.
//
// One program is a whole training step, in which AdamW updates the weights in place. Another gives
// one letter, with a KV cache. The programs share their tensors by name.
#include <gradfuse/jit.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

static const char corpus[] = "A compiler reads a graph, fuses what it can, and emits one kernel. "
                             "A cache keeps the keys, so each new letter costs only one row. ";

// Two layers of width 64 in 4 heads, over 128 letters and 48 positions.
static const char *const weights[][2] = {
    {"letters", "128, 64"}, {"places", "48, 64"}, {"qkv0", "192, 64"}, {"out0", "64, 64"},
    {"up0", "256, 64"},     {"down0", "64, 256"}, {"qkv1", "192, 64"}, {"out1", "64, 64"},
    {"up1", "256, 64"},     {"down1", "64, 256"},
};

static const char model[] =
    "def embed(ids, letters, places, at) = embedding(letters, ids) + take(places, at)\n"
    "def heads(x) = transpose(reshape(x, shape(x)[:2] + [4, 16]), 1, 2)\n"
    "def project(x, w) = [heads(part) for part in split(linear(rms_norm(x), w), 3)]\n"
    "def block(x, qkv, first, out, up, down):\n"
    "    p = softmax(causal(matmul(qkv[0], qkv[1], transpose_b=true) / 4, first))\n"
    "    y = x + linear(reshape(transpose(matmul(p, qkv[2]), 1, 2), shape(x)), out)\n"
    "    return y + linear(gelu(linear(rms_norm(y), up)), down)\n";

// A batch is 8 stretches of the text, from random places.
static const char training[] =
    "input text: u8[T]; input step: s64[]\n"
    "spots = s64(philox(1, step, positions([8, 1], 0))) + iota(48)\n"
    "x0 = embed(take(text, spots % T), letters, places, iota(48))\n"
    "x1 = block(x0, project(x0, qkv0), 0, out0, up0, down0)\n"
    "x2 = block(x1, project(x1, qkv1), 0, out1, up1, down1)\n"
    "output loss = cross_entropy(linear(rms_norm(x2), letters), take(text, (spots + 1) % T))\n"
    "output step = step + 1 updates step\n";

// Replaces the letter by the next, which Gumbel noise draws at a temperature of 0.5.
static const char writing[] =
    "input letter: s64[1, 1]; input at: s64[]\n"
    "input keys0: f32[1, 4, 48, 16]; input values0: f32[1, 4, 48, 16]\n"
    "input keys1: f32[1, 4, 48, 16]; input values1: f32[1, 4, 48, 16]\n"
    "def append(cache, row, at) = scatter_set(cache, [none, none, at + iota(1)], row)\n"
    "def cached(qkv, k, v, at) = [qkv[0], append(k, qkv[1], at), append(v, qkv[2], at)]\n"
    "x0 = embed(letter, letters, places, at)\n"
    "a0 = cached(project(x0, qkv0), keys0, values0, at); x1 = block(x0, a0, at, out0, up0, down0)\n"
    "a1 = cached(project(x1, qkv1), keys1, values1, at); x2 = block(x1, a1, at, out1, up1, down1)\n"
    "output keys0 = a0[1] updates keys0; output values0 = a0[2] updates values0\n"
    "output keys1 = a1[1] updates keys1; output values1 = a1[2] updates values1\n"
    "noise = -log(-log((f64(philox(2, at, iota(128))) + 0.5) / 2 ** 32))\n"
    "output letter = argmax(f64(linear(rms_norm(x2), letters)) / 0.5 + noise) updates letter\n"
    "output at = at + 1 updates at\n";

// These two are added for each weight, with its name for @, its shape for # and its number for $.
static const char start[] = "output @ = randn([#], $) * 0.05 updates @\n";
static const char optimiser[] = "input m$: f32[#]; input v$: f32[#]\n"
                                "new$ = adamw(@, gradients(loss, @), m$, v$, step + 1, lr=3e-3)\n"
                                "output @ = new$[0] updates @; output m$ = new$[1] updates m$; "
                                "output v$ = new$[2] updates v$\n";

static void check(jit_status status) {
    if (status != JIT_OK) {
        fprintf(stderr, "%s\n", jit_last_error());
        exit(1);
    }
}

static void print_for_weights(FILE *stream, const char *lines) {
    for (int i = 0; i < COUNT(weights); i++) {
        for (const char *letter = lines; *letter; letter++) {
            if (*letter == '@' || *letter == '#')
                fputs(weights[i][*letter == '#'], stream);
            else if (*letter == '$')
                fprintf(stream, "%d", i);
            else
                fputc(*letter, stream);
        }
    }
}

static jit_program *compile(const char *body, const char *for_weights) {
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    fprintf(stream, "gradfuse 1\n%s", model);
    print_for_weights(stream, "input @: f32[#]\n");
    fputs(body, stream);
    print_for_weights(stream, for_weights);
    fclose(stream);
    jit_graph *graph;
    jit_program *program;
    check(jit_graph_parse(NULL, text, size, "gpt", &graph));
    check(jit_compile_graph(graph, NULL, &program));
    jit_graph_release(graph);
    free(text);
    return program;
}

// The memory of that name, which starts as zeros and has room for the largest tensor.
static void *named(const char *name) {
    static char names[48][16];
    static int64_t memory[48][256 * 64 / 2];
    int i = 0;
    while (names[i][0] && strcmp(names[i], name) != 0)
        i++;
    snprintf(names[i], sizeof names[i], "%s", name);
    return memory[i];
}

// An output has the name of the input that it updates, and so gets the same memory.
static void run(const jit_program *program) {
    const int64_t symbols[] = {sizeof corpus - 1};
    jit_program_info info = {.size = sizeof info};
    jit_port ports[96];
    jit_tensor tensors[96];
    check(jit_program_query(program, &info));
    int inputs = info.input_count;
    for (int i = 0; i < inputs + info.output_count; i++) {
        jit_port *port = &ports[i];
        port->size = sizeof *port;
        check(i < inputs ? jit_program_input(program, i, symbols, port)
                         : jit_program_output(program, i - inputs, symbols, port));
        tensors[i] = (jit_tensor){named(port->name), port->dtype, port->rank, port->shape, NULL};
    }
    check(jit_program_run(program, tensors, inputs, tensors + inputs, info.output_count, NULL));
}

int main(void) {
    jit_program *programs[] = {compile("", start), compile(training, optimiser),
                               compile(writing, "")};
    memcpy(named("text"), corpus, sizeof corpus);
    run(programs[0]);
    for (int step = 1; step <= 200; step++) {
        run(programs[1]);
        if (step == 1 || step % 50 == 0)
            printf("step %3d  loss %.3f\n", step, *(float *)named("loss"));
    }

    // The prompt overrules the model for as long as it lasts.
    char written[49] = "A com";
    int64_t *letter = named("letter");
    for (int at = 0; at < 48; at++) {
        *letter = written[at] ? written[at] : *letter;
        written[at] = (char)*letter;
        run(programs[2]);
    }
    puts(written);
    for (int i = 0; i < COUNT(programs); i++)
        jit_program_release(programs[i]);
    return strstr(corpus, written) ? 0 : 1;
}
