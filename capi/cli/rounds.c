// Timing two programs in turns. A round takes a sample of each, in random order, so that neither a
// drift in the machine's speed nor a periodic disturbance can favour one.
#include "capi/cli/comparison.h"
#include "capi/cli/tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    WARM_UP_MS = 30,
    SAMPLE_MS = 1, // a shorter run is repeated, and the median is the sample
    MOST_RUNS_PER_SAMPLE = 1000,
    LEAST_MS = 200, // a verdict may come sooner, but with a rough estimate
    LEAST_ROUNDS = 9,
    MOST_ROUNDS = 100000,
    DEFAULT_SECONDS = 8,
    ROUNDS_PER_LOOK = 16, // of those so far, for each that is added before the next look
};

// Both sides work in the same memory, since where memory lies can change a time by several percent.
static void share_memory(struct scope *scope, struct trial sides[SIDES]) {
    size_t bytes = sides[WITH].scratch_bytes > sides[WITHOUT].scratch_bytes
                       ? sides[WITH].scratch_bytes
                       : sides[WITHOUT].scratch_bytes;
    jit_tensor workspace =
        create_dense(scope, &(jit_tensor){.rank = 1, .shape = &(int64_t){(int64_t)bytes}}, JIT_U8);
    sides[WITHOUT].outputs = sides[WITH].outputs;
    sides[WITHOUT].arguments = sides[WITH].arguments;
    for (int side = 0; side < SIDES && bytes > 0; side++) {
        sides[side].run_options.workspace = workspace.data;
        sides[side].run_options.workspace_bytes = bytes;
    }
}

// Gives the runs that a sample takes.
static int warm_up(const struct trial sides[SIDES]) {
    double shortest = INFINITY;
    for (double start = now_ms(); now_ms() - start < WARM_UP_MS || isinf(shortest);)
        shortest = fmin(shortest, fmax(run_once(&sides[WITH]), run_once(&sides[WITHOUT])));
    return (int)fmax(1, fmin(SAMPLE_MS / shortest, MOST_RUNS_PER_SAMPLE));
}

static double take_sample(const struct trial *trial, int runs) {
    static const double clock_tick_ms = 1e-6;
    double times[MOST_RUNS_PER_SAMPLE];
    for (int i = 0; i < runs; i++)
        times[i] = run_once(trial);
    return fmax(median(times, runs), clock_tick_ms);
}

static struct interval speedup_so_far(const struct comparison *comparison, double *room) {
    for (int i = 0; i < comparison->rounds; i++)
        room[i] = comparison->samples[WITHOUT][i] / comparison->samples[WITH][i];
    return median_interval(room, comparison->rounds);
}

// `room` has a place for each of the `most` rounds.
static void take_turns(const struct options *options, const struct trial sides[SIDES],
                       struct comparison *comparison, double *room, int most) {
    unsigned short order[3] = {1, 2, 3};
    double start = now_ms(), limit = 1e3 * (options->seconds ? options->seconds : DEFAULT_SECONDS);
    for (int next_look = LEAST_ROUNDS; comparison->rounds < most;) {
        for (int turn = 0, first = erand48(order) < 0.5; turn < SIDES; turn++)
            comparison->samples[first ^ turn][comparison->rounds] =
                take_sample(&sides[first ^ turn], comparison->runs_per_sample);
        double spent = now_ms() - start;
        if (++comparison->rounds < LEAST_ROUNDS || options->repeat || spent < LEAST_MS)
            continue;
        if (spent >= limit)
            return;
        if (comparison->rounds < next_look)
            continue;
        if (decide(speedup_so_far(comparison, room)) != VERDICT_UNDECIDED)
            return;
        next_look = comparison->rounds + 1 + (comparison->rounds / ROUNDS_PER_LOOK);
    }
}

void run_rounds(struct scope *scope, const struct options *options, struct comparison *comparison) {
    struct scope timing = {0};
    struct trial *trials = comparison->trials, sides[SIDES] = {trials[WITH], trials[WITHOUT]};
    int most = options->repeat ? options->repeat : MOST_ROUNDS;
    double *room = NEW(&timing, double, most);
    for (int side = 0; side < SIDES; side++) {
        comparison->samples[side] = NEW(scope, double, most);
        sides[side].profile = NULL;
    }
    share_memory(&timing, sides);
    comparison->runs_per_sample = warm_up(sides);
    take_turns(options, sides, comparison, room, most);
    comparison->speedup = speedup_so_far(comparison, room);
    comparison->verdict = decide_finally(comparison->speedup);
    for (int side = 0; side < SIDES; side++) {
        memcpy(room, comparison->samples[side], (size_t)comparison->rounds * sizeof *room);
        trials[side].run_ms = median(room, comparison->rounds);
        run_once(&trials[side]);
    }
    scope_release(&timing);
}
