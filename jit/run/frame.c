#include "jit/run/frame.h"

struct filling {
    struct frame *frame;
    const struct program *program;
};

static void fill_for_binding(void *data) {
    const struct filling *filling = data;
    struct frame *frame = filling->frame;
    const struct graph *graph = filling->program->snapshot->graph;
    frame->symbols = NEW(&frame->context, int64_t, graph->symbols.count);
    frame->known = NEW(&frame->context, uint8_t, graph->symbols.count);
    frame->ranges = NEW(&frame->context, struct address_range, port_count(graph));
}

static void fill_for_code(void *data) {
    const struct filling *filling = data;
    struct frame *frame = filling->frame;
    const struct executable *executable = &filling->program->compiled->executable;
    frame->arguments = NEW(&frame->context, void *, executable->arguments.count);
    frame->milliseconds = NEW(&frame->context, double, executable->steps.count);
    frame->extremes = NEW(&frame->context, int64_t, 2 * executable->checks.count);
    struct buffer_plan plan;
    buffer_plan_create(&frame->context, executable, &plan);
    frame->prepared = prepared_create(&frame->context, &plan);
    frame->plan = plan;
}

struct frame *frame_acquire(struct context *context, struct program *program) {
    for (struct frame *frame = program->frames; frame; frame = frame->next)
        if (!atomic_load_explicit(&frame->busy, memory_order_relaxed) &&
            !atomic_exchange_explicit(&frame->busy, true, memory_order_acquire))
            return frame;
    struct frame *frame = heap_zeroed(context, sizeof *frame);
    if (!work_within(context, &frame->context, fill_for_binding,
                     &(struct filling){frame, program})) {
        frames_destroy(frame);
        return NULL;
    }
    frame->busy = true;
    struct frame *first = program->frames;
    do
        frame->next = first;
    while (!atomic_compare_exchange_weak(&program->frames, &first, frame));
    return frame;
}

void frame_return(struct frame *frame) {
    atomic_store_explicit(&frame->busy, false, memory_order_release);
}

// A frame is busy here only in a forked child, where its run stopped at an unknown point.
void frames_destroy(struct frame *first) {
    while (first) {
        struct frame *frame = first;
        first = frame->next;
        if (frame->busy)
            continue;
        heap_free(frame->workspace.bytes);
        context_release(&frame->context);
        heap_free(frame);
    }
}

bool frame_plan(struct context *context, struct frame *frame, const struct program *program,
                int threads) {
    if (!frame->plan.executable &&
        !work_within(context, &frame->context, fill_for_code, &(struct filling){frame, program}))
        return false;
    const struct numbering *symbols = &program->snapshot->form.symbols;
    int64_t *values = frame->plan.values;
    for (int i = 0; i <= symbols->count; i++) {
        int64_t value = i < symbols->count ? frame->symbols[symbols->own[i]] : threads;
        frame->planned &= values[i] == value;
        values[i] = value;
    }
    if (!frame->planned)
        frame->planned = buffer_plan_fill(context, &frame->plan);
    return frame->planned;
}

bool frame_find_known(struct context *context, struct frame *frame, const struct program *program,
                      int threads) {
    const struct executable *executable = &program->compiled->executable;
    const struct numbering *symbols = &program->snapshot->form.symbols;
    bool any = false;
    for (int i = 0; i < symbols->count; i++) {
        int symbol = symbols->own[i];
        frame->known[symbol] = program->snapshot->stride_symbols[symbol] &&
                               !program->snapshot->needed_symbols[symbol] &&
                               frame->symbols[symbol] == 1;
        any |= frame->known[symbol];
    }
    if (executable->specializations.count > 0 && !frame_plan(context, frame, program, threads))
        return false;
    for (int64_t i = 0; i < executable->specializations.count; i++) {
        const struct executable_specialization *specialization =
            &executable->specializations.items[i];
        int symbol = symbols->own[specialization->symbol];
        if (frame->plan.values[specialization->is_due] > 0 && frame->symbols[symbol] <= UINT8_MAX) {
            frame->known[symbol] = (uint8_t)frame->symbols[symbol];
            any = true;
        }
    }
    return any;
}
