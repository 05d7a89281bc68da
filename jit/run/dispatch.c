#include "jit/run/dispatch.h"

#include "jit/host/barrier.h"
#include "jit/host/float_mode.h"
#include "jit/host/process.h"
#include "jit/host/threads.h"
#include "jit/run/lookahead.h"

// One round of one phase of one step.
struct work {
    const struct dispatch *dispatch;
    const struct executable_step *step;
    int64_t phase, task_count, round;
    int half, counter; // which of the queues' counters it uses
};

static const struct workspace_layout *layout_of(const struct dispatch *dispatch) {
    return dispatch->preparing ? &dispatch->plan->preparing : &dispatch->plan->running;
}

static struct task_queue *queues_of(const struct dispatch *dispatch) {
    return (struct task_queue *)(dispatch->workspace + layout_of(dispatch)->queues_offset);
}

// Clang's check of indirect calls reads the bytes before the callee, and a kernel may start its
// mapping.
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
static void
run_task(const struct work *work, int64_t task, int thread) {
    const struct dispatch *dispatch = work->dispatch;
    const struct buffer_plan *plan = dispatch->plan;
    const struct workspace_layout *layout = layout_of(dispatch);
    const struct executable_step *step = work->step;
    dispatch->entries[step->kernel](
        dispatch->arguments + step->arguments.first, plan->numbers + step->scalars.first,
        dispatch->workspace + plan->offsets[step->shared],
        dispatch->workspace + layout->local_offset + thread * layout->local_bytes, work->phase,
        work->round, task, thread);
}

// Each thread starts on a range of its own, where its claims are uncontended and its data is likely
// still in its cache from the last kernel, and then helps with the others' ranges.
static void take_tasks(const struct work *work, int thread) {
    int threads = layout_of(work->dispatch)->threads;
    int64_t share = work->task_count / threads, extra = work->task_count % threads;
    for (int i = 0; i < threads; i++) {
        int owner = thread + i < threads ? thread + i : thread + i - threads;
        int64_t first = owner * share + (owner < extra ? owner : extra);
        int64_t count = share + (owner < extra);
        _Atomic int64_t *taken = &queues_of(work->dispatch)[owner].taken[work->half][work->counter];
        while (atomic_load_explicit(taken, memory_order_relaxed) < count) {
            int64_t task = atomic_fetch_add_explicit(taken, 1, memory_order_relaxed);
            if (task < count)
                run_task(work, first + task, thread);
        }
    }
}

static void clear_queues(const struct dispatch *dispatch, int half, struct teammate self) {
    for (int i = self.index; i < layout_of(dispatch)->threads; i += self.count)
        for (int counter = 0; counter < ROUNDS_PER_BARRIER; counter++)
            atomic_store_explicit(&queues_of(dispatch)[i].taken[half][counter], 0,
                                  memory_order_relaxed);
}

static void work_for_host(int thread, void *state) {
    const struct work *work = state;
    uint64_t original = float_mode(), mode = original;
    float_mode_change(&mode, float_mode_for(work->step->flushes_denormals));
    take_tasks(work, thread);
    float_mode_change(&mode, original);
}

// Who has worked, as a set.
enum workers {
    FIRST_THREAD = 1,
    TEAM = 2,
};

// One thread's walk through the steps.
struct walker {
    struct teammate self;
    struct dispatch *dispatch;
    uint64_t original_mode, mode;
    int half, counter;
    unsigned worked; // since the last barrier
    unsigned needed; // those of them whose work the next round may depend on
    struct barrier_waiter waiter;
    struct lookahead lookahead;
};

static void meet(struct walker *walker) {
    barrier_wait(&walker->waiter, lookahead_fetch, &walker->lookahead);
    walker->worked = walker->needed = 0;
    walker->half ^= walker->counter > 0;
    walker->counter = 0;
}

static void run_alone(struct walker *walker, const struct work *work) {
    if (walker->needed & TEAM)
        meet(walker);
    walker->worked |= FIRST_THREAD;
    if (walker->self.index != 0)
        return;
    float_mode_change(&walker->mode, float_mode_for(work->step->flushes_denormals));
    for (int64_t task = 0; task < work->task_count; task++)
        run_task(work, task, 0);
}

static void run_together(struct walker *walker, struct work *work) {
    const struct dispatch *dispatch = walker->dispatch;
    if (walker->needed || walker->counter == ROUNDS_PER_BARRIER)
        meet(walker);
    if (walker->counter == 0)
        clear_queues(dispatch, walker->half ^ 1, walker->self);
    work->half = walker->half;
    work->counter = walker->counter++;
    if (dispatch->host.parallel_for) {
        int threads = layout_of(dispatch)->threads;
        float_mode_change(&walker->mode, walker->original_mode);
        dispatch->host.parallel_for(work->task_count < threads ? (int)work->task_count : threads,
                                    work_for_host, work, dispatch->host.data);
    } else {
        float_mode_change(&walker->mode, float_mode_for(work->step->flushes_denormals));
        take_tasks(work, walker->self.index);
    }
    walker->worked |= TEAM;
}

static void run_step(struct walker *walker, const struct executable_step *step) {
    const struct buffer_plan *plan = walker->dispatch->plan;
    if (!plan->overlaps[step - plan->executable->steps.items])
        walker->needed = walker->worked;
    bool has_begun = false;
    for (int64_t phase = 0; phase < step->task_counts.count; phase++) {
        struct work work = {walker->dispatch, step, phase,
                            plan->numbers[step->task_counts.first + phase]};
        for (; work.round < plan->numbers[step->rounds.first + phase]; work.round++) {
            if (has_begun && work.task_count > 0)
                walker->needed = walker->worked;
            has_begun |= work.task_count > 0;
            if (work.task_count > 1 && layout_of(walker->dispatch)->threads > 1)
                run_together(walker, &work);
            else if (work.task_count > 0)
                run_alone(walker, &work);
        }
    }
}

static void time_step(struct walker *walker, const struct executable_step *step, double *time) {
    if (walker->self.index == 0 && walker->dispatch->announce)
        walker->dispatch->announce(step, walker->dispatch->listener);
    double start = process_milliseconds();
    meet(walker); // or the others could do the work before the first thread reads the clock
    run_step(walker, step);
    meet(walker);
    if (walker->self.index == 0)
        *time = process_milliseconds() - start;
}

struct team {
    struct barrier barrier;
    struct dispatch *dispatch;
};

// The end of the region is the last barrier.
static void walk(struct teammate self, void *state) {
    struct team *team = state;
    struct dispatch *dispatch = team->dispatch;
    const struct executable *executable = dispatch->plan->executable;
    uint64_t mode = float_mode();
    struct walker walker = {
        self,
        dispatch,
        .original_mode = mode,
        .mode = mode,
    };
    walker.waiter = (struct barrier_waiter){&team->barrier, self};
    walker.lookahead = lookahead_start(dispatch->plan);
    for (int64_t s = dispatch->first; s < executable->steps.count - dispatch->skipped; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (!is_dispatched(dispatch->preparing, step, s))
            continue;
        if (self.count > 1 && !dispatch->preparing)
            lookahead_aim(&walker.lookahead, dispatch->arguments, s, self);
        if (dispatch->milliseconds)
            time_step(&walker, step, &dispatch->milliseconds[s]);
        else
            run_step(&walker, step);
    }
    float_mode_change(&walker.mode, mode);
}

void dispatch_steps(struct dispatch *dispatch) {
    const struct teammate alone = {0, 1};
    struct team team = {.dispatch = dispatch};
    int threads = layout_of(dispatch)->threads;
    for (int i = 0; threads > 1 && i < threads; i++)
        queues_of(dispatch)[i] = (struct task_queue){0};
    if (threads > 1 && !dispatch->host.parallel_for)
        threads_region(threads, walk, &team);
    else
        walk(alone, &team);
}
