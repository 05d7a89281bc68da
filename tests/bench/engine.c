// The engine's own figures, as a JSON list: cache hits, the cost of a call, repeated layers, memory
// over many compiles, and growth with the size of a graph. Arguments choose groups by name.
#include <gradfuse/jit.h>

#include <dnnl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    ROUNDS = 7,
    TINY = 4
};

static void need(bool condition, const char *what) {
    if (condition)
        return;
    (void)fprintf(stderr, "%s failed: %s\n", what, jit_last_error());
    exit(1);
}

#define MUST(call) need((call) == 0, #call)

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static double resident_mib(void) {
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    need(file && fgets(text, sizeof text, file) && fclose(file) == 0, "reading /proc");
    return strtod(strchr(text, ' '), NULL) * (double)sysconf(_SC_PAGESIZE) / (1 << 20);
}

enum direction {
    AT_MOST,
    AT_LEAST
};

static void report(const char *name, const char *title, double value, const char *unit,
                   enum direction direction, double bar) {
    static int count;
    printf("%s\n  {\"name\": \"%s\", \"title\": \"%s\", \"value\": %.4g, \"unit\": \"%s\", "
           "\"bar\": %g, \"higher_is_better\": %s}",
           count++ ? "," : "", name, title, value, unit, bar,
           direction == AT_LEAST ? "true" : "false");
    (void)fflush(stdout);
}

static jit_graph *parse(const char *text) {
    jit_graph *graph = NULL;
    MUST(jit_graph_parse(NULL, text, strlen(text), "bench.gf", &graph));
    return graph;
}

static jit_graph *with_gradients(jit_graph *graph) {
    jit_graph *joint = NULL;
    MUST(jit_graph_differentiate(graph, NULL, &joint, NULL));
    jit_graph_release(graph);
    return joint;
}

// NULL for one in memory only.
static jit_cache *open_cache(const char *folder, int max_programs) {
    jit_cache *cache = NULL;
    MUST(jit_cache_create(
        &(jit_cache_options){sizeof(jit_cache_options), max_programs, folder != NULL, folder},
        &cache));
    return cache;
}

static double compile_ms(const jit_graph *graph, jit_cache *cache, jit_origin expected) {
    jit_program *program = NULL;
    jit_program_info info = {sizeof info};
    double start = now_ms();
    MUST(jit_compile_graph(
        graph, &(jit_compile_options){sizeof(jit_compile_options), .cache = cache}, &program));
    double elapsed = now_ms() - start;
    MUST(jit_program_query(program, &info));
    need(info.origin == expected, "the lookup");
    jit_program_release(program);
    return elapsed;
}

// Releases the graph.
static double cold_ms(jit_graph *graph) {
    jit_cache *cache = open_cache(NULL, 0);
    double elapsed = compile_ms(graph, cache, JIT_ORIGIN_MISS);
    jit_cache_release(cache);
    jit_graph_release(graph);
    return elapsed;
}

// ---- Hits ---------------------------------------------------------------------------------------

static jit_graph *attention_step(void) {
    return with_gradients(
        parse("gradfuse 1\n"
              "input q: f32[4, 12, 1024, 64]\ninput k: f32[4, 12, 1024, 64]\n"
              "input v: f32[4, 12, 1024, 64]\ninput bias: f32[1, 12, 1024, 1024]\n"
              "output o = matmul(softmax(matmul(q, k, transpose_b=true) * 0.125 + bias), v)\n"));
}

static void hits(void) {
    char folder[] = "/tmp/gradfuse-bench-XXXXXX", title[160];
    need(mkdtemp(folder), "making a folder");
    double cold = INFINITY, disk = INFINITY, rebuilt = INFINITY, memory = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        cold = fmin(cold, cold_ms(attention_step()));
        jit_cache *writer = open_cache(folder, 0), *reader = open_cache(folder, 0);
        jit_graph *graphs[] = {attention_step(), attention_step(), attention_step()};
        compile_ms(graphs[0], writer, JIT_ORIGIN_MISS);
        disk = fmin(disk, compile_ms(graphs[1], reader, JIT_ORIGIN_DISK));
        rebuilt = fmin(rebuilt, compile_ms(graphs[2], reader, JIT_ORIGIN_MEMORY));
        memory = fmin(memory, compile_ms(graphs[2], reader, JIT_ORIGIN_MEMORY));
        MUST(jit_cache_clear(writer));
        jit_cache_release(writer);
        jit_cache_release(reader);
        for (int i = 0; i < 3; i++)
            jit_graph_release(graphs[i]);
    }
    MUST(rmdir(folder));
    (void)snprintf(title, sizeof title, "Attention step: disk hit (%.2f ms) against cold (%.0f ms)",
                   disk, cold);
    report("disk-hit", title, cold / disk, "x", AT_LEAST, 10);
    (void)snprintf(title, sizeof title, "Memory hit (%.1f us) against cold", 1e3 * memory);
    report("memory-hit", title, cold / memory, "x", AT_LEAST, 1000);
    (void)snprintf(title, sizeof title, "Memory hit for a graph built anew (%.1f us) against cold",
                   1e3 * rebuilt);
    report("memory-hit-rebuilt", title, cold / rebuilt, "x", AT_LEAST, 1000);
}

// ---- The cost of a call -------------------------------------------------------------------------

struct library_matmul {
    dnnl_stream_t stream;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[3];
};

// Its objects last until the process ends.
static struct library_matmul library_matmul(float *const *matrices) {
    struct library_matmul matmul = {
        .arguments = {{DNNL_ARG_SRC, NULL}, {DNNL_ARG_WEIGHTS, NULL}, {DNNL_ARG_DST, NULL}}};
    dnnl_engine_t engine = NULL;
    dnnl_primitive_desc_t choice = NULL;
    const dnnl_dims_t shape = {TINY, TINY};
    MUST(dnnl_engine_create(&engine, dnnl_cpu, 0));
    MUST(dnnl_stream_create(&matmul.stream, engine, dnnl_stream_default_flags));
#if DNNL_VERSION_MAJOR >= 3
    dnnl_memory_desc_t type = NULL;
    MUST(dnnl_memory_desc_create_with_tag(&type, 2, shape, dnnl_f32, dnnl_ab));
    MUST(dnnl_matmul_primitive_desc_create(&choice, engine, type, type, NULL, type, NULL));
#else
    dnnl_memory_desc_t type[1];
    dnnl_matmul_desc_t operation;
    MUST(dnnl_memory_desc_init_by_tag(type, 2, shape, dnnl_f32, dnnl_ab));
    MUST(dnnl_matmul_desc_init(&operation, type, type, NULL, type));
    MUST(dnnl_primitive_desc_create(&choice, &operation, NULL, engine, NULL));
#endif
    MUST(dnnl_primitive_create(&matmul.primitive, choice));
    for (int i = 0; i < 3; i++)
        MUST(dnnl_memory_create(&matmul.arguments[i].memory, type, engine, matrices[i]));
    return matmul;
}

static void calls(void) {
    enum {
        CALLS = 20000,
        ELEMENTS = TINY * TINY
    };
    float a[ELEMENTS], ours[ELEMENTS], theirs[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++)
        a[i] = (float)i;
    const int64_t shape[] = {TINY, TINY};
    jit_tensor tensors[] = {
        {a, JIT_F32, 2, shape}, {a, JIT_F32, 2, shape}, {ours, JIT_F32, 2, shape}};
    jit_graph *graph =
        parse("gradfuse 1\ninput a: f32[4, 4]\ninput b: f32[4, 4]\noutput c = matmul(a, b)\n");
    jit_program *program = NULL;
    MUST(jit_compile_graph(graph, NULL, &program));
    struct library_matmul matmul = library_matmul((float *[]){a, a, theirs});

    double our_ms = INFINITY, their_ms = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now_ms();
        for (int i = 0; i < CALLS; i++)
            MUST(jit_program_run(program, tensors, 2, tensors + 2, 1, NULL));
        double middle = now_ms();
        for (int i = 0; i < CALLS; i++)
            MUST(dnnl_primitive_execute(matmul.primitive, matmul.stream, 3, matmul.arguments));
        our_ms = fmin(our_ms, (middle - start) / CALLS);
        their_ms = fmin(their_ms, (now_ms() - middle) / CALLS);
    }
    for (int i = 0; i < ELEMENTS; i++)
        need(ours[i] == theirs[i], "the check of the values");
    char title[160];
    (void)snprintf(title, sizeof title, "A 4x4x4 matmul (%.0f ns) against oneDNN %d.%d (%.0f ns)",
                   1e6 * our_ms, DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR, 1e6 * their_ms);
    report("tiny-call", title, their_ms / our_ms, "x", AT_LEAST, 1);
    jit_program_release(program);
    jit_graph_release(graph);
}

// ---- Large graphs -------------------------------------------------------------------------------

// `line` is repeated with # for a count and @ for the next, from h0 to the output.
static jit_graph *repeated(const char *type, const char *line, int count) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    (void)fprintf(stream, "gradfuse 1\ninput h0: %s\n", type);
    for (int i = 0; i < count; i++)
        for (const char *at = line; *at; at++)
            (void)(*at == '#' || *at == '@' ? fprintf(stream, "%d", i + (*at == '@'))
                                            : fputc(*at, stream));
    (void)fprintf(stream, "output y = h%d\n", count);
    MUST(fclose(stream));
    jit_graph *graph = parse(text);
    free(text);
    return graph;
}

static jit_graph *transformer(int layers) {
    return repeated("f32[256, 256]",
                    "input wq#: f32[4, 256, 64]\ninput wk#: f32[4, 256, 64]\n"
                    "input wv#: f32[4, 256, 64]\ninput wo#: f32[256, 256]\n"
                    "input up#: f32[1024, 256]\ninput down#: f32[256, 1024]\n"
                    "n# = layer_norm(h#)\n"
                    "scores# = matmul(matmul(n#, wq#), matmul(n#, wk#), transpose_b=true) * 0.125\n"
                    "a# = matmul(softmax(causal(scores#)), matmul(n#, wv#))\n"
                    "r# = h# + linear(reshape(transpose(a#, 0, 1), [256, 256]), wo#)\n"
                    "h@ = r# + linear(gelu(linear(layer_norm(r#), up#)), down#)\n",
                    layers);
}

static jit_graph *long_chain(int length) {
    return repeated("f32[1024]", "h@ = h# * 0.5 + abs(h#)\n", length);
}

static void layers(void) {
    double one = INFINITY, many = INFINITY;
    for (int round = 0; round < 3; round++) {
        one = fmin(one, cold_ms(transformer(1)));
        many = fmin(many, cold_ms(transformer(24)));
    }
    char title[160];
    (void)snprintf(title, sizeof title,
                   "Compiling 24 transformer layers (%.0f ms) against one (%.0f ms)", many, one);
    report("layers", title, many / one, "x", AT_MOST, 2);
}

struct cost {
    double milliseconds, mib;
};

// Of reading and compiling, in a process of its own so that it has its own peak.
static struct cost cost_of(jit_graph *(*make)(int size), int size) {
    struct cost cost = {0};
    int channel[2], status = 0;
    MUST(pipe(channel));
    pid_t child = fork();
    if (child == 0) {
        cold_ms(make(1));
        double before = resident_mib(), start = now_ms();
        cold_ms(make(size));
        struct rusage usage;
        MUST(getrusage(RUSAGE_SELF, &usage));
        cost = (struct cost){now_ms() - start, (double)usage.ru_maxrss / 1024 - before};
        _exit(write(channel[1], &cost, sizeof cost) != sizeof cost);
    }
    close(channel[1]);
    need(read(channel[0], &cost, sizeof cost) == sizeof cost && waitpid(child, &status, 0) == child,
         "the child");
    close(channel[0]);
    return cost;
}

static void report_growth(const char *what, jit_graph *(*make)(int size), int size) {
    struct cost small = cost_of(make, size), large = cost_of(make, 10 * size);
    char name[64], title[160];
    (void)snprintf(name, sizeof name, "%s-time", what);
    (void)snprintf(title, sizeof title, "Reading and compiling %d %s (%.0f ms) against %d",
                   10 * size, what, large.milliseconds, size);
    report(name, title, large.milliseconds / small.milliseconds, "x", AT_MOST, 15);
    (void)snprintf(name, sizeof name, "%s-memory", what);
    (void)snprintf(title, sizeof title, "Peak memory for %d %s (%.0f MiB) against %d", 10 * size,
                   what, large.mib, size);
    report(name, title, large.mib / small.mib, "x", AT_MOST, 15);
}

static void growth(void) {
    report_growth("layers", transformer, 50);
    report_growth("statements", long_chain, 5000);
}

static void churn(void) {
    enum {
        COMPILES = 10000,
        SETTLED = 1000
    };
    jit_cache *cache = open_cache(NULL, 16);
    double settled = 0;
    for (int i = 1; i <= COMPILES; i++) {
        char text[96];
        (void)snprintf(text, sizeof text, "gradfuse 1\ninput x: f32[8]\noutput y = x + %d.5\n", i);
        jit_graph *graph = parse(text);
        compile_ms(graph, cache, JIT_ORIGIN_MISS);
        jit_graph_release(graph);
        settled = i == SETTLED ? resident_mib() : settled;
    }
    report("churn", "Memory gained from compile 1,000 to 10,000, through a cache of 16",
           fmax(0, resident_mib() - settled), "MiB", AT_MOST, 1);
    jit_cache_release(cache);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*measure)(void);
    } groups[] = {
        {"growth", growth}, {"hits", hits}, {"calls", calls}, {"layers", layers}, {"churn", churn}};
    printf("[");
    (void)fflush(stdout);
    for (size_t g = 0; g < sizeof groups / sizeof *groups; g++) {
        bool chosen = count == 1;
        for (int i = 1; i < count; i++)
            chosen |= strcmp(arguments[i], groups[g].name) == 0;
        if (chosen)
            groups[g].measure();
    }
    printf("\n]\n");
    return 0;
}
