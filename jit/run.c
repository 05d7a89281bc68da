#include "jit/run.h"

#include "jit/evaluator.h"
#include "jit/host/mapped_pages.h"
#include "jit/run/frame.h"
#include "jit/run/index_checks.h"
#include "jit/run/variant.h"
#include "jit/run/without_code.h"

#include <string.h>

struct running {
    struct context *context;
    const struct run *run;
    struct binding_site site;
    struct frame *frame; // of the program: binds the tensors, and lends its workspace
    // The program or a variant of it, whose code runs.
    struct program *target;
    struct frame *target_frame;
    char *workspace;
    bool asks_in_place, refuses_in_place;
    size_t bytes;
};

// A caller's workspace may start anywhere.
static size_t workspace_size(const struct buffer_plan *plan) {
    return plan->running.bytes ? (size_t)plan->running.bytes + HEAP_ALIGNMENT - 1 : 0;
}

static bool find_workspace(struct running *running) {
    static _Alignas(HEAP_ALIGNMENT) char nothing[1];
    const struct run *run = running->run;
    const struct buffer_plan *plan = &running->target_frame->plan;
    running->workspace = nothing;
    if (plan->running.bytes == 0)
        return true;
    if (run->workspace && run->workspace_bytes >= workspace_size(plan)) {
        running->workspace =
            (char *)run->workspace + (-(uintptr_t)run->workspace & (HEAP_ALIGNMENT - 1));
        return true;
    }
    // The caller cannot have known what a variant needs, or code that was not ready yet.
    if (run->workspace && running->target == run->program && !run->program->primitives)
        return fail(running->context, FAILURE_INVALID,
                    "the workspace has %zu bytes, but this run needs %zu", run->workspace_bytes,
                    workspace_size(plan));
    struct scratch *scratch = &running->frame->workspace;
    bool reserved = scratch_reserve(running->context, scratch, (size_t)plan->running.bytes);
    running->workspace = scratch->bytes;
    return reserved;
}

static void *address_of(const struct running *running, char *workspace, int64_t index) {
    const struct frame *frame = running->target_frame;
    const struct executable *executable = frame->plan.executable;
    const struct executable_storage *storage = &executable->storages.items[index];
    const struct canonical_form *form = &running->target->snapshot->form;
    switch (storage->kind) {
    case STORAGE_INPUT:
        return running->run->inputs[form->inputs.own[storage->source]].data;
    case STORAGE_OUTPUT:
        return running->run->outputs[form->outputs.own[storage->source]].data;
    case STORAGE_EXTREME:
        return &frame->extremes[storage->source];
    case STORAGE_CONSTANT:
        return (void *)executable_bytes(executable, storage->data).data;
    case STORAGE_PREPARED: {
        char *piece = frame->prepared.pieces[frame->plan.pieces.of_storage[index]].address;
        return piece + frame->plan.offsets[index];
    }
    default:
        return workspace + frame->plan.offsets[index];
    }
}

// `preparing` is as in struct dispatch.
static struct dispatch bind_steps(const struct running *running, const bool *preparing,
                                  char *workspace) {
    const struct frame *frame = running->target_frame;
    const struct executable *executable = frame->plan.executable;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        int64_t first = step->arguments.first;
        for (int64_t i = 0; is_dispatched(preparing, step, s) && i < step->arguments.count; i++)
            frame->arguments[first + i] =
                address_of(running, workspace, executable->arguments.items[first + i]);
    }
    return (struct dispatch){&frame->plan,
                             running->target->compiled->entries,
                             frame->arguments,
                             workspace,
                             preparing,
                             running->run->host,
                             running->run->profile ? frame->milliseconds : NULL};
}

// All of them, since reading one maps its neighbours' pages too.
static void release_constants(const struct run *run) {
    const struct graph *graph = run->program->snapshot->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        if (!graph->inputs.items[i].constant || view_is_empty(&run->inputs[i]))
            continue;
        struct address_range range = view_range(&run->inputs[i]);
        release_mapped_pages(range.low, range.high);
    }
}

static void execute_preparing_steps(const bool *preparing, char *workspace, void *data) {
    const struct running *running = data;
    struct dispatch dispatch = bind_steps(running, preparing, workspace);
    dispatch_steps(&dispatch);
    if (running->run->program->settings.fixed_constants)
        release_constants(running->run);
}

// The name of the value that a step is working toward, or "".
static const char *origin_of(const struct running *running, const struct executable_step *step) {
    node_list values = running->target->snapshot->form.values;
    bool is_known = step->origin >= 0 && step->origin < values.count;
    return is_known && values.items[step->origin]->name ? values.items[step->origin]->name : "";
}

static void announce_step(const struct executable_step *step, const void *data) {
    const struct running *running = data;
    const struct executable *executable = running->target_frame->plan.executable;
    running->run->on_kernel(executable_bytes(executable, step->name).data, origin_of(running, step),
                            running->run->kernel_data);
}

// Stops short of the next update once an index check has failed.
static void execute_steps(const struct running *running) {
    const struct executable *executable = running->target_frame->plan.executable;
    struct dispatch dispatch = bind_steps(running, NULL, running->workspace);
    dispatch.announce = running->run->on_kernel ? announce_step : NULL;
    dispatch.listener = running;
    clear_index_checks(running->target_frame);
    for (int64_t end = 1; end <= executable->steps.count && !failed(running->context); end++) {
        if (end < executable->steps.count && !executable->steps.items[end].awaits_checks)
            continue;
        dispatch.skipped = executable->steps.count - end;
        dispatch_steps(&dispatch);
        dispatch.first = end;
        report_index_checks(running->context, running->target_frame, &running->site);
    }
    if (running->run->on_kernel)
        running->run->on_kernel(NULL, NULL, running->run->kernel_data);
}

// Code finds an updated input in its output's memory, so it is copied if the caller keeps them
// apart.
static void copy_updated_inputs(const struct binding_site *site) {
    for (int i = 0; i < site->graph->outputs.count; i++) {
        int input = updated_input(&site->graph->outputs.items[i]);
        if (input >= 0 && !view_is_empty(&site->outputs[i]) &&
            !are_same_tensor(&site->inputs[input], &site->outputs[i]))
            view_copy(&site->inputs[input], &site->outputs[i]);
    }
}

static void note_constants(const struct run *run) {
    const struct graph *graph = run->program->snapshot->graph;
    for (int i = 0; run->program->addresses && i < graph->inputs.count; i++)
        if (graph->inputs.items[i].constant)
            note_address(&run->program->addresses[i], run->inputs[i].data);
}

// Of the inputs that the preparing steps read.
static uint64_t stamp_sources(const struct running *running) {
    const struct run *run = running->run;
    const struct pieces *pieces = &running->target_frame->plan.pieces;
    uint64_t stamp = 0;
    for (int i = 0; i < pieces->sources.count; i++) {
        int input = running->target->snapshot->form.inputs.own[pieces->sources.items[i]];
        stamp = stamp_input(stamp, &run->inputs[input], &run->program->addresses[input],
                            run->program->settings.fixed_constants);
    }
    return stamp;
}

// Of all constant inputs, so that variants agree on it. When one changes, no piece is taken over,
// for a single piece would keep its whole block in memory.
static uint64_t stamp_constants(const struct run *run) {
    const struct graph *graph = run->program->snapshot->graph;
    uint64_t stamp = 0;
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].constant)
            stamp = stamp_input(stamp, &run->inputs[i], &run->program->addresses[i],
                                run->program->settings.fixed_constants);
    return stamp;
}

static bool prepare_constants(struct running *running) {
    const struct run *run = running->run;
    struct frame *frame = running->target_frame;
    if (prepared_is_current(&frame->prepared, &frame->plan, stamp_sources(running)))
        return true;
    const struct digest *digests =
        piece_digests(running->context, &frame->plan, stamp_constants(run),
                      running->target->snapshot->form.inputs.own);
    struct preparation preparation = {&frame->plan,
                                      digests,
                                      !run->host.parallel_for,
                                      run->program->settings.fixed_constants,
                                      execute_preparing_steps,
                                      running};
    return prepared_renew(running->context, &frame->prepared, &run->program->prepared,
                          &preparation);
}

// The caller has room for the program's own kernels. A variant's extra ones count with the last.
static void write_profile(const struct running *running) {
    const struct frame *frame = running->target_frame;
    const struct executable *executable = frame->plan.executable;
    struct kernel_profile *profile = running->run->profile;
    int room = program_kernel_count(running->run->program->compiled), filled = 0;
    for (int i = 0; i < room; i++)
        profile[i] = (struct kernel_profile){"", ""};
    for (int64_t s = 0; s < executable->steps.count && room > 0; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (step->prepares)
            continue;
        if (filled < room)
            profile[filled++] = (struct kernel_profile){
                executable_bytes(executable, step->name).data, origin_of(running, step)};
        profile[filled - 1].milliseconds += frame->milliseconds[s];
        profile[filled - 1].flops += (double)frame->plan.values[step->flops];
        profile[filled - 1].bytes += (double)frame->plan.values[step->bytes];
    }
}

static bool code_allows_in_place(int output, int input, void *data) {
    const struct program *program = data;
    const struct canonical_form *form = &program->snapshot->form;
    return executable_allows_in_place(&program->compiled->executable,
                                      form->outputs.canonical[output],
                                      form->inputs.canonical[input]);
}

static bool note_in_place(int output, int input, void *data) {
    (void)output, (void)input;
    return ((struct running *)data)->asks_in_place = true;
}

static bool use_variant(struct running *running) {
    const struct variant *variant =
        variant_for(running->context, running->run->program, &running->site, running->frame->known);
    if (!variant)
        return false;
    running->target = variant->program;
    running->target_frame = frame_acquire(running->context, variant->program);
    if (running->target_frame)
        variant_bind(variant, &running->site, running->target_frame->symbols);
    return running->target_frame != NULL;
}

static bool note_refusal(int output, int input, void *data) {
    struct running *running = data;
    running->refuses_in_place |= !code_allows_in_place(output, input, running->target);
    return true;
}

// What may be done in place must not depend on sizes. So the code that knows no symbol decides, and
// it runs if the variant that knows some cannot do the same.
static bool specialize_in_place(struct running *running) {
    struct context *context = running->context;
    struct address_range *ranges = running->frame->ranges;
    if (!check_memory(context, &running->site, ranges,
                      (struct in_place_policy){code_allows_in_place, running->target}) ||
        !use_variant(running) ||
        !check_memory(context, &running->site, ranges,
                      (struct in_place_policy){note_refusal, running}))
        return false;
    if (running->refuses_in_place) {
        frame_return(running->target_frame);
        running->target = running->run->program;
        running->target_frame = running->frame;
    }
    return true;
}

static bool choose_code(struct running *running) {
    struct context *context = running->context;
    bool is_declared = strides_are_declared(&running->site);
    bool would_gain =
        frame_find_known(context, running->frame, running->target, running->run->threads);
    if (failed(context) || (is_declared && !would_gain))
        return !failed(context);
    // Only tensors that can be run are worth a compile.
    if (!check_memory(context, &running->site, running->frame->ranges,
                      (struct in_place_policy){note_in_place, running}))
        return false;
    if (running->asks_in_place && is_declared)
        return specialize_in_place(running);
    if (running->asks_in_place)
        memset(running->frame->known, 0, (size_t)running->site.graph->symbols.count);
    return use_variant(running);
}

static void run_code(struct running *running) {
    struct context *context = running->context;
    note_constants(running->run);
    if (!choose_code(running) ||
        !check_memory(context, &running->site, running->frame->ranges,
                      (struct in_place_policy){code_allows_in_place, running->target}) ||
        !frame_plan(context, running->target_frame, running->target, running->run->threads) ||
        !find_workspace(running) ||
        (running->target_frame->plan.pieces.count > 0 && !prepare_constants(running)))
        return;
    copy_updated_inputs(&running->site);
    execute_steps(running);
    if (running->run->profile)
        write_profile(running);
}

static void run_bound(struct running *running) {
    struct program *program = running->run->program;
    if (program_code(program)) {
        run_code(running);
        return;
    }
    if (!check_memory(running->context, &running->site, running->frame->ranges,
                      (struct in_place_policy){note_in_place, running}))
        return;
    // Only the code can tell what may be done in place, and the answer must not depend on timing.
    bool waits = running->asks_in_place || (program->settings.engine == ENGINE_JIT &&
                                            !evaluator_can_multiply(running->context));
    if (failed(running->context))
        return;
    if (waits)
        program_wait(program);
    if (waits && program_code(program))
        run_code(running);
    else
        run_without_code(running->context, program, &running->site,
                         running->run->host.parallel_for ? 1 : running->run->threads);
}

static bool begin(struct running *running) {
    const struct run *run = running->run;
    running->target = run->program;
    running->frame = running->target_frame = frame_acquire(running->context, run->program);
    if (!running->frame)
        return false;
    running->site = (struct binding_site){run->program->snapshot->graph, run->inputs, run->outputs,
                                          running->frame->symbols};
    return bind_given(running->context, running->site.graph, run->symbols, running->site.symbols);
}

static bool finish_binding(const struct running *running) {
    return bind_finish(running->context, running->site.graph,
                       running->run->program->snapshot->needed_symbols, running->site.symbols);
}

static void run_guarded(void *data) {
    struct running *running = data;
    if (begin(running) && bind_tensors(running->context, &running->site, false) &&
        finish_binding(running))
        run_bound(running);
}

static void make_room(struct running *running) {
    struct frame *frame = running->target_frame;
    if (frame_plan(running->context, frame, running->target, running->run->threads) &&
        workspace_size(&frame->plan) > running->bytes)
        running->bytes = workspace_size(&frame->plan);
}

// A run in place may do without the variant, so there is room for both.
static void measure_guarded(void *data) {
    struct running *running = data;
    struct program *program = running->run->program;
    if (!begin(running) || !finish_binding(running) || !program_code(program))
        return;
    make_room(running);
    if (!failed(running->context) &&
        frame_find_known(running->context, running->frame, program, running->run->threads) &&
        use_variant(running))
        make_room(running);
}

static bool with_frames(struct running *running, void (*work)(void *data)) {
    bool done = context_guard(running->context, work, running);
    if (running->target_frame && running->target_frame != running->frame)
        frame_return(running->target_frame);
    if (running->frame)
        frame_return(running->frame);
    return done;
}

bool run_program(struct context *context, const struct run *run) {
    return with_frames(&(struct running){context, run}, run_guarded);
}

bool run_workspace_size(struct context *context, const struct run *run, size_t *bytes) {
    struct running running = {context, run};
    bool done = with_frames(&running, measure_guarded);
    if (done)
        *bytes = running.bytes;
    return done;
}
