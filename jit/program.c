#include "jit/program.h"

#include "jit/compile/perf_map.h"
#include "jit/host/process.h"
#include "jit/run/frame.h"
#include "jit/run/variant.h"

static const char *const origin_names[] = {"compiled", "found in memory", "found on disk"};

int program_kernel_count(const struct compiled *compiled) {
    int count = 0;
    for (int64_t s = 0; compiled && s < compiled->executable.steps.count; s++)
        count += !compiled->executable.steps.items[s].prepares;
    return count;
}

static void adopt_code(struct program *program, struct context *context) {
    const struct executable *executable = &program->compiled->executable;
    program->rewrites = rewrite_list_create(context, (int)executable->rewrites.count);
    for (int i = 0; i < program->rewrites.count; i++) {
        const struct executable_rewrite *rewrite = &executable->rewrites.items[i];
        program->rewrites.names[i] = executable_bytes(executable, rewrite->name).data;
        program->rewrites.firings[i] = (int)rewrite->firings;
    }
    // Cached code serves graphs with other names and places, so its warnings are made anew.
    if (executable->warning_count > 0 && wants_warnings(&program->settings))
        plan_for_warnings(program->snapshot->graph, &program->settings);
    if (program->settings.perf_map)
        perf_map_add(program->compiled, &program->settings.logger);
    const struct outcome *outcome = &program->outcome;
    log_message(&program->settings.logger, LOG_DEBUG,
                "program %s: lookup %.3f ms, rewrite %.3f ms, schedule %.3f ms, emit %.3f ms for "
                "%d new kernels, load %.3f ms",
                origin_names[outcome->origin], outcome->lookup_ms, outcome->rewrite_ms,
                outcome->schedule_ms, outcome->emit_ms, outcome->kernels_compiled,
                outcome->load_ms);
}

static void obtain_code(struct program *program, struct context *context) {
    program->compiled = cache_obtain(context, program->cache, program->snapshot, &program->settings,
                                     &program->outcome);
    if (program->compiled)
        adopt_code(program, context);
}

// ---- In the background --------------------------------------------------------------------------

static void obtain_code_at_end(void *data) {
    struct program *program = data;
    obtain_code(program, &program->ending);
}

static void *compile_in_background(void *data) {
    struct program *program = data;
    double start = process_milliseconds();
    context_guard(&program->ending, obtain_code_at_end, program);
    lap(&start, &program->outcome.compile_ms);
    process_lock();
    program->ended = true;
    process_wake();
    process_unlock();
    return NULL;
}

static void start_in_background(struct program *program) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, compile_in_background, program) == 0)
        pthread_detach(thread);
    else
        compile_in_background(program);
}

// True for the one caller in a forked child that finds the compile cut short. What it had half
// written cannot be trusted, and is left behind.
static bool take_over(struct program *program) {
    if (program->ended ||
        atomic_exchange(&program->generation, process_generation()) == process_generation())
        return false;
    program->compiled = NULL;
    program->outcome = (struct outcome){0};
    program->rewrites = (struct rewrite_list){0};
    program->ending = (struct context){0};
    return true;
}

bool program_is_ready(struct program *program) {
    if (take_over(program))
        start_in_background(program);
    return program->ended;
}

void program_wait(struct program *program) {
    if (program_is_ready(program))
        return;
    process_lock();
    while (!program->ended)
        process_wait();
    process_unlock();
}

// ---- Creating -----------------------------------------------------------------------------------

static void rewrite_for_evaluating(struct program *program) {
    double start = process_milliseconds();
    struct planning planning = {.explains = wants_warnings(&program->settings)};
    if (planning_rewrite(&program->context, program->snapshot->graph, &program->settings,
                         &planning))
        log_warnings(&planning, &program->settings);
    program->primitives = planning.graph;
    program->rewrites = planning.rewrites;
    lap(&start, &program->outcome.rewrite_ms);
}

static void prepare_for_background(struct program *program) {
    program->compiled = cache_find(&program->context, program->cache, program->snapshot,
                                   &program->settings, &program->outcome);
    if (program->compiled)
        adopt_code(program, &program->context);
    else
        program->primitives = expanded_copy(&program->context, program->snapshot->graph);
}

static void prepare(void *data) {
    struct program *program = data;
    struct settings *settings = &program->settings;
    if (settings->target)
        settings->target = formatted(&program->context, "%s", settings->target);
    if (settings->plan)
        settings->plan = formatted(&program->context, "%s", settings->plan);
    if (settings->disable)
        settings->disable = formatted(&program->context, "%s", settings->disable);
    if (settings->pack_constants)
        program->addresses =
            NEW(&program->context, struct last_address, program->snapshot->graph->inputs.count);
    if (settings->engine == ENGINE_REFERENCE)
        program->primitives = expanded_copy(&program->context, program->snapshot->graph);
    else if (settings->engine == ENGINE_EVAL)
        rewrite_for_evaluating(program);
    else if (settings->background)
        prepare_for_background(program);
    else
        obtain_code(program, &program->context);
}

struct program *program_create(struct context *context, struct snapshot *snapshot,
                               struct cache *cache, const struct settings *settings, double start) {
    struct program *program = heap_zeroed(context, sizeof *program);
    program->snapshot = snapshot_retain(snapshot);
    program->cache = cache_retain(cache);
    program->settings = *settings;
    program->generation = process_generation();
    program->ended = true;
    lap(&start, &program->outcome.lookup_ms);
    program->outcome.compile_ms = program->outcome.lookup_ms;
    if (!work_within(context, &program->context, prepare, program)) {
        program_release(program);
        return NULL;
    }
    lap(&start, &program->outcome.compile_ms);
    if (settings->engine == ENGINE_JIT && !program->compiled) {
        program->ended = false;
        start_in_background(program);
    }
    return program;
}

void program_release(struct program *program) {
    if (!program)
        return;
    if (!take_over(program))
        program_wait(program);
    frames_destroy(program->frames);
    variants_destroy(program->variants);
    prepared_store_destroy(&program->prepared);
    compiled_release(program->compiled);
    cache_release(program->cache);
    context_release(&program->ending);
    context_release(&program->context);
    snapshot_release(program->snapshot);
    heap_free(program);
}
