// Greedy generation with a model that export_decoder wrote, from token ids to token ids.
//
//     generate FOLDER COUNT ID...
#include <gradfuse/jit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(jit_status status) {
    if (status != JIT_OK) {
        (void)fprintf(stderr, "%s\n", jit_last_error());
        exit(1);
    }
}

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    require(memory ? JIT_OK : jit_set_error(JIT_ERROR_MEMORY, "out of memory"));
    return memory;
}

static int64_t number(const char *word) {
    char *end = NULL;
    long long value = strtoll(word, &end, 10);
    if (end == word || *end || value < 0 || value > INT32_MAX)
        require(jit_set_error(JIT_ERROR_INVALID, "expected whole numbers after the folder"));
    return value;
}

static jit_tensor new_tensor(const jit_port *port) {
    size_t bits = (size_t)jit_dtype_bits(port->dtype);
    for (int axis = 0; axis < port->rank; axis++)
        bits *= (size_t)port->shape[axis];
    return (jit_tensor){zeros(bits / 8, 1), port->dtype, port->rank, port->shape, NULL};
}

static int64_t likeliest(const jit_tensor *logits) {
    const float *values = logits->data;
    int64_t best = 0;
    for (int64_t i = 1; i < logits->shape[0]; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

// These last as long as the process.
static jit_cache *cache;
static jit_graph *graph;
static jit_program *program;
static jit_safetensors *weights;
static jit_port *ports;
static jit_tensor *inputs, *outputs;

static void load(const char *folder) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/model.gf", folder);
    require(jit_graph_load(NULL, path, &graph));
    (void)snprintf(path, sizeof path, "%s/model.safetensors", folder);
    require(jit_safetensors_open(path, &weights));
    require(
        jit_cache_create(&(jit_cache_options){sizeof(jit_cache_options), .disk = true}, &cache));
    jit_compile_options options = {sizeof options, .cache = cache, .pack_constants = true,
                                   .fixed_constants = true};
    require(jit_compile_graph(graph, &options, &program));
}

// Weights come from the file, and all else starts as zeros. The cache and the position are updated
// in place, so each is both an input and an output.
static void make_tensors(const jit_program_info *info, int64_t prompt_length, int64_t room) {
    int64_t symbols[2];
    if (info->symbol_count != 2)
        require(jit_set_error(JIT_ERROR_INVALID, "expected what export_decoder writes"));
    for (int i = 0; i < 2; i++)
        symbols[i] = strcmp(info->symbol_names[i], "T") == 0 ? prompt_length : room;
    ports = zeros((size_t)info->input_count + (size_t)info->output_count, sizeof *ports);
    inputs = zeros((size_t)info->input_count, sizeof *inputs);
    outputs = zeros((size_t)info->output_count, sizeof *outputs);
    jit_port *port = ports;
    int unpaired = info->output_count;
    for (int i = 0; i < info->input_count; i++, port++) {
        port->size = sizeof *port;
        require(jit_program_input(program, i, symbols, port));
        if (port->constant)
            require(jit_safetensors_tensor(weights, port->name, &inputs[i]));
        else
            inputs[i] = new_tensor(port);
        unpaired -= !port->constant;
    }
    if (unpaired)
        require(jit_set_error(JIT_ERROR_INVALID, "expected an output for each part of the cache"));
    for (int i = 0; i < info->output_count; i++, port++) {
        port->size = sizeof *port;
        require(jit_program_output(program, i, symbols, port));
        outputs[i] = port->updates >= 0 ? inputs[port->updates] : new_tensor(port);
    }
}

int main(int argc, char **argv) {
    if (argc < 4)
        return (void)fputs("usage: generate FOLDER COUNT ID...\n", stderr), 2;
    int64_t count = number(argv[2]), prompt_length = argc - 3;
    int tokens = 0, logits = 0;
    jit_program_info info = {.size = sizeof info};
    load(argv[1]);
    require(jit_program_query(program, &info));
    require(jit_program_find_input(program, "tokens", &tokens));
    require(jit_program_find_output(program, "logits", &logits));
    make_tensors(&info, prompt_length, prompt_length + count);

    int64_t *ids = inputs[tokens].data;
    for (int i = 0; i < prompt_length; i++)
        ids[i] = number(argv[3 + i]);
    for (int64_t i = 0; i < count; i++) {
        require(
            jit_program_run(program, inputs, info.input_count, outputs, info.output_count, NULL));
        ids[0] = likeliest(&outputs[logits]);
        ports[tokens].shape[0] = 1;
        printf("%lld%c", (long long)ids[0], i + 1 < count ? ' ' : '\n');
    }
    return 0;
}
