#include "capi/graph.h"
#include "capi/program.h"
#include "codegen/target.h"
#include "jit/dump.h"
#include "jit/host/process.h"
#include "jit/host/threads.h"

SAME_VALUE(ENGINE_REFERENCE, JIT_ENGINE_REFERENCE);
SAME_VALUE(ORIGIN_DISK, JIT_ORIGIN_DISK);
SAME_VALUE(LOG_DEBUG, JIT_LOG_DEBUG);
SAME_VALUE(STAGE_ASSEMBLY, JIT_STAGE_ASSEMBLY);

struct request {
    jit_graph *graph;
    struct settings settings;
    struct cache *cache;
    double start;
    struct program *program;
    enum stage stage;
    struct dumped_run run;
    char *text;
};

static void write_log(const struct logger *logger, enum log_level level, const char *message) {
    ((void (*)(jit_log_level, const char *, void *))logger->host_function)(
        (jit_log_level)level, message, logger->host_data);
}

static jit_status read_request(const jit_graph *graph, const jit_compile_options *given,
                               struct request *request) {
    jit_compile_options options;
    jit_status status = READ_SIZED(jit_compile_options, &options, given);
    if (status != JIT_OK)
        return status;
    if ((unsigned)options.engine > JIT_ENGINE_REFERENCE)
        return refuse(JIT_ERROR_INVALID, "%d is not a jit_engine", (int)options.engine);
    if ((unsigned)options.log_level > JIT_LOG_DEBUG)
        return refuse(JIT_ERROR_INVALID, "%d is not a jit_log_level", (int)options.log_level);
    if (options.dump_threads < 0 || options.dump_threads > MAX_THREADS)
        return refuse(JIT_ERROR_INVALID, "a run cannot have %d threads: expected at most %d",
                      options.dump_threads, MAX_THREADS);
    *request = (struct request){
        .graph = (jit_graph *)graph,
        .settings = {.engine = (enum engine)options.engine,
                     .target = options.target,
                     .disable = options.disable,
                     .plan = options.plan,
                     .background = options.background,
                     .pack_constants = options.pack_constants,
                     .fixed_constants = options.fixed_constants,
                     .perf_map = options.perf_map,
                     .warns = true,
                     .logger = {(enum log_level)options.log_level, write_log,
                                (void (*)(void))options.log, options.log_data}},
        .cache = cache_of(options.cache),
        .start = process_milliseconds(),
        .run = {options.dump_threads, options.dump_dims},
    };
    return JIT_OK;
}

// Threads that share the graph may race to take it; the first one's is kept.
static struct snapshot *snapshot_of(struct context *context, const struct request *request) {
    jit_graph *graph = request->graph;
    struct snapshot *kept = graph->snapshot;
    if (kept)
        return kept;
    struct snapshot *taken =
        cache_snapshot(context, request->cache, graph->graph, &request->settings);
    if (!taken || atomic_compare_exchange_strong(&graph->snapshot, &kept, taken))
        return taken;
    snapshot_release(taken);
    return kept;
}

// A misspelt target is an error even for an engine or a stage that has no use for one.
static bool check_target(struct context *context, const struct settings *settings) {
    return !settings->target || target_find(context, settings->target, false, &(struct target){0});
}

static void compile_graph(struct context *context, void *data) {
    struct request *request = data;
    if (!check_target(context, &request->settings))
        return;
    struct snapshot *snapshot = snapshot_of(context, request);
    if (snapshot)
        request->program =
            program_create(context, snapshot, request->cache, &request->settings, request->start);
}

jit_status jit_compile_graph(const jit_graph *graph, const jit_compile_options *options,
                             jit_program **program) {
    REQUIRE(graph);
    REQUIRE(program);
    struct request request;
    jit_status status = read_request(graph, options, &request);
    if (status == JIT_OK)
        status = run_guarded(compile_graph, &request);
    if (status == JIT_OK)
        *program = (jit_program *)request.program;
    return status;
}

static void dump(struct context *context, void *data) {
    struct request *request = data;
    if (!check_target(context, &request->settings))
        return;
    if (request->run.dims && request->run.threads == 0)
        request->run.threads = threads_allowed();
    const char *text = dump_stage(context, request->graph->graph, request->stage,
                                  &request->settings, request->run);
    if (text && !failed(context))
        request->text = text_for_caller(context, text);
}

jit_status jit_graph_dump(const jit_graph *graph, jit_stage stage,
                          const jit_compile_options *options, char **text) {
    REQUIRE(graph);
    REQUIRE(text);
    if ((unsigned)stage >= STAGE_COUNT)
        return refuse(JIT_ERROR_INVALID, "%d is not a jit_stage", (int)stage);
    struct request request;
    jit_status status = read_request(graph, options, &request);
    request.stage = (enum stage)stage;
    if (status == JIT_OK)
        status = run_guarded(dump, &request);
    if (status == JIT_OK)
        *text = request.text;
    return status;
}
