// Measuring the most arithmetic that generated code can do on this machine.
#include "capi/status.h"
#include "ir/heap.h"

#include <math.h>
#include <string.h>

enum {
    ROWS_PER_THREAD = 384,
    RUNS = 100,
    MOST_KERNELS = 4,
};

// Work that stays in the nearest caches: short chains of multiply-adds, and a product.
static const struct probe {
    const char *text; // has two inputs, one output and the symbol N
    int flops_per_row;
} probes[] = {
    {"gradfuse 1; input c: f32[N, 1]; input x: f32[2048]\n"
     "def horner(s, x, n) = s if n == 0 else horner(fma(s, x, x), x, n - 1)\n"
     "output y = sum(horner(c, x, 6) * x, 1)",
     2 * 7 * 2048},
    {"gradfuse 1; input a: f32[N, 384]; input b: f32[384, 128]; output y = matmul(a, b)",
     2 * 384 * 128},
};

// Zeros for a port of the program. `port` must outlast the tensor.
static jit_status make_tensor(const jit_program *program, int index, const int64_t *rows,
                              jit_port *port, jit_tensor *tensor) {
    port->size = sizeof *port;
    jit_status status = index < 2 ? jit_program_input(program, index, rows, port)
                                  : jit_program_output(program, 0, rows, port);
    if (status != JIT_OK)
        return status;
    size_t bytes = sizeof(float) * (size_t)(port->shape[0] * port->strides[0]);
    *tensor = (jit_tensor){heap_allocate(bytes), JIT_F32, port->rank, port->shape};
    if (!tensor->data)
        return refuse(JIT_ERROR_MEMORY, "out of memory for measuring the peak");
    memset(tensor->data, 0, bytes);
    return JIT_OK;
}

static jit_status time_best(const jit_program *program, int threads, int64_t rows,
                            double *best_ms) {
    jit_port ports[3] = {0};
    jit_tensor tensors[3] = {0};
    jit_status status = JIT_OK;
    for (int i = 0; i < COUNT_OF(tensors) && status == JIT_OK; i++)
        status = make_tensor(program, i, &rows, &ports[i], &tensors[i]);
    for (int run = 0; run < RUNS && status == JIT_OK; run++) {
        jit_kernel_profile profile[MOST_KERNELS] = {{.size = sizeof *profile}};
        jit_run_options options = {.size = sizeof options,
                                   .threads = threads,
                                   .profile_count = MOST_KERNELS,
                                   .profile = profile};
        status = jit_program_run(program, tensors, 2, &tensors[2], 1, &options);
        double total = 0;
        for (int i = 0; i < MOST_KERNELS; i++)
            total += profile[i].milliseconds;
        *best_ms = fmin(*best_ms, total);
    }
    for (int i = 0; i < COUNT_OF(tensors); i++)
        heap_free(tensors[i].data);
    return status;
}

static jit_status run_probe(const struct probe *probe, int threads, jit_cache *cache,
                            double *peak) {
    jit_graph *graph = NULL;
    jit_program *program = NULL;
    int64_t rows = (int64_t)ROWS_PER_THREAD * threads;
    double best_ms = INFINITY;
    jit_status status = jit_graph_parse(NULL, probe->text, strlen(probe->text), "peak", &graph);
    if (status == JIT_OK)
        status = jit_compile_graph(
            graph, &(jit_compile_options){.size = sizeof(jit_compile_options), .cache = cache},
            &program);
    if (status == JIT_OK)
        status = time_best(program, threads, rows, &best_ms);
    *peak = fmax(*peak, 1e3 * probe->flops_per_row * (double)rows / best_ms);
    jit_program_release(program);
    jit_graph_release(graph);
    return status;
}

jit_status jit_host_peak(int threads, jit_cache *cache, double *flops) {
    REQUIRE(flops);
    if (threads < 0)
        return refuse(JIT_ERROR_INVALID, "a run cannot have %d threads", threads);
    jit_host_info host = {.size = sizeof host};
    jit_status status = jit_host_query(&host);
    threads = threads && threads < host.threads ? threads : (int)host.threads;
    double peak = 0;
    for (int i = 0; i < COUNT_OF(probes) && status == JIT_OK; i++)
        status = run_probe(&probes[i], threads, cache, &peak);
    if (status == JIT_OK)
        *flops = peak;
    return status;
}
