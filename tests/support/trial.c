#include "tests/support/trial.h"

#include "tests/support/fenced_tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct run {
    const struct trial *trial;
    struct context *context;
    struct text *report;
    uint64_t random;
    int repeats; // so far; each has one more thread
    jit_graph *graph;
    jit_program *program, *reference;
    jit_program_info info;
    int64_t *symbols;
    struct fenced_tensor *inputs, *actual, *expected;
};

void trial_choose_settings(struct trial *trial, struct choices *choices) {
    static const char *const targets[] = {NULL, NULL, NULL, "avx2", "avx512", "neon", "sse2"};
    trial->target = CHOOSE_FROM(choices, targets);
    static const int threads[] = {1, 2, 3, 2, 3, 7, 16};
    trial->threads = CHOOSE_FROM(choices, threads);
    trial->evaluator = one_in(choices, 12);
    trial->other_strides = one_in(choices, 5);
    trial->flush_with_start = one_in(choices, 4);
}

const char *trial_text(const struct trial *trial) {
    struct context *context = trial->context;
    struct text text = {0};
    append(context, &text, "# gradfuse run FILE --check --threads %d", trial->threads);
    if (trial->plan)
        append(context, &text, " --plan '%s'", trial->plan);
    if (trial->target)
        append(context, &text, " --target %s", trial->target);
    if (trial->pack_constants)
        append(context, &text, " --pack-constants");
    if (trial->evaluator)
        append(context, &text, " --engine eval");
    for (int i = 0; i < trial->bindings.count; i++)
        append(context, &text, " --dim %s=%" PRId64, trial->bindings.items[i].name,
               trial->bindings.items[i].value);
    if (trial->other_strides)
        append(context, &text, "\n# The tensors had other strides than the declared ones.");
    if (trial->flush_with_start)
        append(context, &text, "\n# The tensors started at a guard page.");
    append(context, &text, "\n%s", trial->text);
    return text_string(&text);
}

static int64_t between(struct run *run, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(&run->random) % (uint64_t)(high - low + 1));
}

static double random_real(struct run *run, jit_role role) {
    switch (role) {
    case JIT_ROLE_POSITIVE:
        return (double)between(run, 2, 6) / 4;
    case JIT_ROLE_PROBABILITY:
        return 0.25;
    case JIT_ROLE_FILL:
        return between(run, 0, 1) ? -INFINITY : -8192;
    case JIT_ROLE_STATISTIC:
        return (double)between(run, 12, 20) / 4;
    default:
        return (double)between(run, -8, 8) / 4;
    }
}

static union scalar random_element(struct run *run, const jit_port *port) {
    enum dtype dtype = (enum dtype)port->dtype;
    if (dtype_is(dtype, FAMILY_FLOAT))
        return (union scalar){.real = random_real(run, port->role)};
    int64_t bound = dtype_table[dtype].bits <= 8 ? 128 : TRIAL_INTEGER_BOUND;
    union scalar value = {.integer = between(run, 0, bound)};
    if (dtype == DTYPE_BOOL)
        value.integer %= 2;
    else if (port->role == JIT_ROLE_INDEX)
        value.integer %= 8;
    else if (dtype_is(dtype, FAMILY_SIGNED) || bound == 128)
        value.integer -= between(run, 0, bound);
    return scalar_cast(DTYPE_S64, dtype, value);
}

// Any order of axes, with gaps; an input's strides may also be negative or 0.
static void scramble_strides(struct run *run, jit_port *port, bool is_input) {
    int first = port->rank && between(run, 0, 1) ? (int)between(run, 0, port->rank - 1) : 0;
    int64_t stride = between(run, 0, 5) ? 1 : 3;
    for (int i = port->rank - 1; i >= 0; i--) {
        int axis = (first + i) % port->rank;
        int64_t twist = is_input ? between(run, 0, 7) : 2;
        port->strides[axis] = twist == 0 ? 0 : twist == 1 ? -stride : stride;
        stride = stride * (port->shape[axis] ? port->shape[axis] : 1) + between(run, 0, 5) / 4 * 3;
    }
}

static void note_strides(struct run *run, const jit_port *port) {
    append(run->context, run->report, "%s has strides [", port->name);
    for (int axis = 0; axis < port->rank; axis++)
        append(run->context, run->report, "%s%" PRId64, axis ? ", " : "", port->strides[axis]);
    append(run->context, run->report, "]\n");
}

static struct fenced_tensor *make_tensors(struct run *run, bool inputs, bool scramble) {
    int count = inputs ? run->info.input_count : run->info.output_count;
    struct fenced_tensor *tensors = NEW(run->context, struct fenced_tensor, count);
    for (int i = 0; i < count; i++) {
        jit_port port = {.size = sizeof port};
        (inputs ? jit_program_input : jit_program_output)(run->program, i, run->symbols, &port);
        if (scramble && port.rank > 0) {
            scramble_strides(run, &port, inputs);
            note_strides(run, &port);
        }
        fenced_create(&tensors[i], &port, run->trial->flush_with_start);
        for (int64_t j = 0; inputs && j < tensors[i].count; j++)
            fenced_store(&tensors[i], j, random_element(run, &port));
    }
    return tensors;
}

static jit_tensor *views_of(struct run *run, const struct fenced_tensor *tensors, int count) {
    jit_tensor *views = NEW(run->context, jit_tensor, count);
    for (int i = 0; i < count; i++)
        views[i] = fenced_view(&tensors[i]);
    return views;
}

static bool succeeds(struct run *run, const char *step, jit_status status) {
    if (status != JIT_OK)
        append(run->context, run->report, "%s: %s\n", step, jit_last_error());
    return status == JIT_OK;
}

static bool compile(struct run *run) {
    const struct trial *trial = run->trial;
    jit_compile_options options = {.size = sizeof options, .target = trial->target};
    jit_compile_options plain = {.size = sizeof plain, .engine = JIT_ENGINE_REFERENCE};
    options.engine = trial->evaluator ? JIT_ENGINE_EVAL : JIT_ENGINE_JIT;
    options.pack_constants = trial->pack_constants;
    options.plan = trial->plan;
    run->info.size = sizeof run->info;
    return succeeds(
               run, "parsing",
               jit_graph_parse(NULL, trial->text, strlen(trial->text), "trial.gf", &run->graph)) &&
           succeeds(run, "the reference", jit_compile_graph(run->graph, &plain, &run->reference)) &&
           succeeds(run, "compiling", jit_compile_graph(run->graph, &options, &run->program)) &&
           succeeds(run, "querying", jit_program_query(run->program, &run->info));
}

static void bind_symbols(struct run *run) {
    run->symbols = NEW(run->context, int64_t, run->info.symbol_count);
    for (int i = 0; i < run->info.symbol_count; i++)
        for (int j = 0; j < run->trial->bindings.count; j++)
            if (strcmp(run->info.symbol_names[i], run->trial->bindings.items[j].name) == 0)
                run->symbols[i] = run->trial->bindings.items[j].value;
}

// The inputs, with its output in the place of each that is updated. For one thread count in three
// they stay apart, which a caller may choose too.
static jit_tensor *updated_views(struct run *run, const struct fenced_tensor *outputs) {
    jit_tensor *views = views_of(run, run->inputs, run->info.input_count);
    for (int i = 0; outputs == run->actual && run->trial->threads < 3 && i < run->info.output_count;
         i++) {
        int64_t input = outputs[i].port.updates;
        for (int64_t j = 0; input >= 0 && j < outputs[i].count; j++)
            fenced_store(&outputs[i], j, fenced_load(&run->inputs[input], j));
        if (input >= 0)
            views[input] = fenced_view(&outputs[i]);
    }
    return views;
}

static bool execute(struct run *run, const jit_program *program, struct fenced_tensor *outputs) {
    jit_run_options options = {.size = sizeof options,
                               .threads = run->trial->threads + run->repeats,
                               .symbols = run->symbols};
    size_t bytes = 0;
    if (!succeeds(run, "workspace", jit_program_workspace(program, &options, &bytes)))
        return false;
    struct fenced_memory workspace =
        fenced_map((bytes + 63) / 64 * 64, 0xff, run->trial->flush_with_start);
    // The size that was asked for holds for the declared strides.
    if (!run->trial->other_strides) {
        options.workspace = workspace.start;
        options.workspace_bytes = bytes;
    }
    int input_count = run->info.input_count, output_count = run->info.output_count;
    jit_status status =
        jit_program_run(program, updated_views(run, outputs), input_count,
                        views_of(run, outputs, output_count), output_count, &options);
    fenced_unmap(&workspace);
    return succeeds(run, program == run->reference ? "the reference" : "running", status);
}

static double allowed_error(const struct run *run, int output) {
    int last = run->trial->tolerances.count - 1;
    struct tolerance tolerance = run->trial->tolerances.items[output < last ? output : last];
    double scale = 0;
    for (int64_t i = 0; tolerance.relative > 0 && i < run->expected[output].count; i++) {
        double magnitude = fabs(fenced_load(&run->expected[output], i).real);
        if (isfinite(magnitude) && magnitude > scale)
            scale = magnitude;
    }
    return tolerance.absolute + tolerance.relative * scale;
}

static bool reals_agree(double a, double b, double allowed) {
    return a == b || fabs(a - b) <= allowed || (isnan(a) && isnan(b));
}

static bool output_agrees(struct run *run, int output) {
    const struct fenced_tensor *actual = &run->actual[output], *expected = &run->expected[output];
    bool real = dtype_is((enum dtype)actual->port.dtype, FAMILY_FLOAT);
    double allowed = real ? allowed_error(run, output) : 0;
    int64_t wrong = 0;
    for (int64_t i = 0; i < actual->count; i++) {
        union scalar a = fenced_load(actual, i), e = fenced_load(expected, i);
        if ((real ? reals_agree(a.real, e.real, allowed) : a.integer == e.integer) || wrong++ >= 3)
            continue;
        append(run->context, run->report, "%s, element %" PRId64 ": %.17g, not %.17g (within %g)\n",
               actual->port.name, i, real ? a.real : (double)a.integer,
               real ? e.real : (double)e.integer, allowed);
    }
    if (wrong)
        append(run->context, run->report, "%s: %" PRId64 " of %" PRId64 " elements are wrong\n",
               actual->port.name, wrong, actual->count);
    bool intact = fenced_gaps_are_intact(actual);
    if (!intact)
        append(run->context, run->report, "%s: written between its elements\n", actual->port.name);
    return !wrong && intact;
}

static bool has_fired(struct run *run, const char *name) {
    for (int i = 0; i < run->info.rewrite_count; i++)
        if (strcmp(run->info.rewrite_names[i], name) == 0 && run->info.rewrite_firings[i] > 0)
            return true;
    append(run->context, run->report, "%s did not fire\n", name);
    return false;
}

static enum verdict judge(struct run *run) {
    if (!execute(run, run->reference, run->expected) || !execute(run, run->program, run->actual))
        return VERDICT_REFUSED;
    for (int i = 0; i < run->info.output_count; i++)
        if (!output_agrees(run, i))
            return VERDICT_WRONG;
    for (int i = 0; !run->trial->evaluator && i < run->trial->rewrites.count; i++)
        if (!has_fired(run, run->trial->rewrites.items[i]))
            return VERDICT_UNFUSED;
    return VERDICT_PASSED;
}

static void unmap_all(struct fenced_tensor *tensors, int count) {
    for (int i = 0; i < count; i++)
        fenced_unmap(&tensors[i].memory);
}

static enum verdict judge_again(struct run *run) {
    for (int i = 0; i < run->info.input_count; i++) {
        struct fenced_tensor *input = &run->inputs[i];
        for (int64_t j = 0; !input->port.constant && j < input->count; j++)
            fenced_store(input, j, random_element(run, &input->port));
    }
    for (int i = 0; i < run->info.output_count; i++) {
        jit_port port = run->actual[i].port;
        fenced_unmap(&run->actual[i].memory);
        fenced_create(&run->actual[i], &port, run->trial->flush_with_start);
    }
    append(run->context, run->report, "in repeat %d:\n", ++run->repeats);
    return judge(run);
}

enum verdict trial_run(const struct trial *trial, struct text *report) {
    struct run run = {.trial = trial, .context = trial->context, .report = report};
    enum verdict verdict = VERDICT_REFUSED;
    if (compile(&run)) {
        bind_symbols(&run);
        run.inputs = make_tensors(&run, true, trial->other_strides);
        run.actual = make_tensors(&run, false, trial->other_strides);
        run.expected = make_tensors(&run, false, false);
        verdict = judge(&run);
        while (trial->pack_constants && verdict == VERDICT_PASSED && run.repeats < 2)
            verdict = judge_again(&run);
        unmap_all(run.inputs, run.info.input_count);
        unmap_all(run.actual, run.info.output_count);
        unmap_all(run.expected, run.info.output_count);
    }
    jit_program_release(run.program);
    jit_program_release(run.reference);
    jit_graph_release(run.graph);
    return verdict;
}
