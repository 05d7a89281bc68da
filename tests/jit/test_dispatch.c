// Planning buffers and dispatching steps, on executables made by hand with kernels written in C.
#include "jit/host/barrier.h"
#include "jit/host/float_mode.h"
#include "jit/host/memory.h"
#include "jit/run/dispatch.h"

#include "tests/support/engine.h"

#include <omp.h>
#include <stdlib.h>
#include <time.h>

enum {
    STEPS = 40,
    STORAGES = 60,
    USES = 3,
    PHASES = 3,
    MAX_TASKS = 50,
    MAX_ROUNDS = 3,
    NUMBERS = 1 + (2 * PHASES), // of a step: a scalar, the task counts and the rounds
    LOCAL_BYTES = 100
};

// Values: the thread count, then the constants 0, 1, 2 and so on.
enum {
    CONSTANTS = 1000
};

struct sample {
    struct context context;
    struct operation operations[CONSTANTS];
    struct executable_storage storages[STORAGES + 1];
    struct executable_step steps[STEPS];
    int64_t arguments[STEPS * USES], numbers[STEPS * NUMBERS];
    struct executable executable;
    struct buffer_plan plan;
};

static int64_t constant(int value) {
    return 1 + value;
}

static void make_steps(struct sample *sample, unsigned *seed) {
    for (int s = 0; s < STEPS; s++) {
        int first = s * NUMBERS;
        sample->steps[s] = (struct executable_step){.arguments = {s * USES, USES},
                                                    .scalars = {first, 1},
                                                    .task_counts = {first + 1, PHASES},
                                                    .rounds = {first + 1 + PHASES, PHASES},
                                                    .shared = STORAGES,
                                                    .local_bytes = constant(LOCAL_BYTES),
                                                    .is_independent = rand_r(seed) % 3 > 0,
                                                    .flushes_denormals = s % 2};
        sample->numbers[first] = constant(s);
        for (int i = 1; i <= PHASES; i++) {
            sample->numbers[first + PHASES + i] = constant(rand_r(seed) % (MAX_ROUNDS + 1));
            sample->numbers[first + i] =
                constant(rand_r(seed) % (rand_r(seed) % 2 ? 3 : MAX_TASKS));
        }
        for (int i = 0; i < USES; i++)
            sample->arguments[s * USES + i] = (s + rand_r(seed) % 12) % STORAGES;
    }
}

static struct sample *sample_create(unsigned seed, int threads) {
    struct sample *sample = calloc(1, sizeof *sample);
    for (int i = 0; i < CONSTANTS; i++)
        sample->operations[i] = (struct operation){OPERATION_CONSTANT, i};
    for (int i = 0; i <= STORAGES; i++)
        sample->storages[i] = (struct executable_storage){
            STORAGE_TEMPORARY, constant(i < STORAGES ? rand_r(&seed) % CONSTANTS : 0)};
    make_steps(sample, &seed);
    sample->executable = (struct executable){.operations = {sample->operations, CONSTANTS},
                                             .storages = {sample->storages, STORAGES + 1},
                                             .steps = {sample->steps, STEPS},
                                             .arguments = {sample->arguments, STEPS * USES},
                                             .numbers = {sample->numbers, STEPS * NUMBERS}};
    buffer_plan_create(&sample->context, &sample->executable, &sample->plan);
    sample->plan.values[0] = threads;
    assert_true(buffer_plan_fill(&sample->context, &sample->plan));
    return sample;
}

static void sample_destroy(struct sample *sample) {
    context_release(&sample->context);
    free(sample);
}

// The first of the steps that may be under way when this one begins.
static int first_beside(const struct sample *sample, int step) {
    while (step > 0 && sample->plan.overlaps[step])
        step--;
    return step;
}

static bool is_live(const struct sample *sample, int storage, int step) {
    bool before = false, after = false;
    for (int i = 0; i < STEPS * USES; i++) {
        before |= sample->arguments[i] == storage && i / USES <= step;
        after |= sample->arguments[i] == storage && i / USES >= first_beside(sample, step);
    }
    return before && after;
}

// Gives the bytes that are live.
static int64_t check_step(const struct sample *sample, int step) {
    static bool taken[STORAGES * 1024];
    memset(taken, 0, sizeof taken);
    int64_t live = 0;
    for (int i = 0; i < STORAGES; i++) {
        if (!is_live(sample, i, step))
            continue;
        int64_t offset = sample->plan.offsets[i];
        int64_t size = sample->plan.values[sample->storages[i].source];
        assert_int_equal(offset % 64, 0);
        assert_in_range(offset + size, size, sample->plan.running.queues_offset);
        assert_null(memchr(taken + offset, true, (size_t)size));
        memset(taken + offset, true, (size_t)size);
        live += size;
    }
    return live;
}

static void live_buffers_are_apart_and_dead_ones_are_reused(void **state) {
    (void)state;
    for (unsigned seed = 0; seed < 50; seed++) {
        struct sample *sample = sample_create(seed, 1 + (int)(seed % 2));
        int64_t peak = 0;
        for (int step = 0; step < STEPS; step++) {
            int64_t live = check_step(sample, step);
            peak = live > peak ? live : peak;
        }
        assert_in_range(sample->plan.running.queues_offset, peak, 2 * peak);
        sample_destroy(sample);
    }
}

static struct {
    const struct sample *sample;
    atomic_int runs[STEPS * PHASES][MAX_TASKS], finished[STEPS], busy[8], faults;
} record;

static int64_t task_count(int phase) {
    return record.sample->plan.numbers[phase / PHASES * NUMBERS + 1 + phase % PHASES];
}

static int64_t round_count(int phase) {
    return record.sample->plan.numbers[phase / PHASES * NUMBERS + 1 + PHASES + phase % PHASES];
}

static void recording_kernel(void *const *arguments, const int64_t *scalars, void *shared,
                             void *local, int64_t phase, int64_t round, int64_t task,
                             int64_t thread) {
    (void)arguments, (void)shared;
    int step = (int)scalars[0], position = step * PHASES + (int)phase;
    int64_t earlier[STEPS] = {0};
    earlier[step] = round * task_count(position);
    for (int i = 0; i < position; i++)
        earlier[i / PHASES] += round_count(i) * task_count(i);
    for (int s = 0; s <= step; s++)
        if (s == step || s < first_beside(record.sample, step))
            record.faults += record.finished[s] < earlier[s];
    record.faults += record.busy[thread]++ != 0 || (uintptr_t)local % 64 != 0 ||
                     (float_mode() & ~(uint64_t)FLOAT_MODE_FLAGS) != float_mode_for(step % 2);
    memset(local, (int)thread, LOCAL_BYTES);
    record.runs[position][task]++;
    record.busy[thread]--;
    record.finished[step]++;
}

static void run_sample(unsigned seed, int threads, struct host_threads host) {
    struct sample *sample = sample_create(seed, threads);
    memset(&record, 0, sizeof record);
    record.sample = sample;
    char *workspace = allocate_aligned(&sample->context, (size_t)sample->plan.running.bytes);
    memset(workspace, 0x55, (size_t)sample->plan.running.bytes);
    void *arguments[STEPS * USES];
    double milliseconds[STEPS];
    uint64_t mode = float_mode();
    dispatch_steps(&(struct dispatch){&sample->plan, (kernel_entry[]){recording_kernel}, arguments,
                                      workspace, NULL, host, seed % 2 ? milliseconds : NULL});
    assert_int_equal((float_mode() ^ mode) & ~(uint64_t)FLOAT_MODE_FLAGS, 0);
    assert_int_equal(record.faults, 0);
    for (int phase = 0; phase < STEPS * PHASES; phase++)
        for (int task = 0; task < MAX_TASKS; task++)
            assert_int_equal(record.runs[phase][task],
                             task < task_count(phase) ? round_count(phase) : 0);
    sample_destroy(sample);
}

static void each_task_runs_once_after_what_it_depends_on(void **state) {
    (void)state;
    for (unsigned seed = 0; seed < 32; seed++)
        run_sample(seed, 1 + (int)seed / 2 % 4, (struct host_threads){0});
}

static void a_smaller_team_does_all_the_work(void **state) {
    (void)state;
    int levels = omp_get_max_active_levels();
    omp_set_max_active_levels(0);
    run_sample(1, 5, (struct host_threads){0});
    omp_set_max_active_levels(levels);
}

static void backwards(int count, void (*work)(int index, void *state), void *state, void *calls) {
    ++*(int *)calls;
    while (count > 0)
        work(--count, state);
}

static void a_host_may_run_its_calls_in_any_order(void **state) {
    (void)state;
    int calls = 0;
    run_sample(2, 4, (struct host_threads){backwards, &calls});
    assert_true(calls > 0);
}

static void the_callers_mode_neither_leaks_in_nor_changes(void **state) {
    (void)state;
    uint64_t mode = float_mode();
    float_mode_set(float_mode_for(true));
    run_sample(3, 2, (struct host_threads){0});
    float_mode_set(mode);
}

enum {
    SEATS = 5,
    MEETINGS = 400
};

struct meetings {
    struct barrier barrier;
    int marks[2][SEATS];
    atomic_int mistakes;
};

static bool nothing_to_do(void *state) {
    (void)state;
    return false;
}

// Now and then one thread is so late that the others stop spinning.
static void attend(struct teammate self, void *state) {
    struct meetings *meetings = state;
    struct barrier_waiter waiter = {&meetings->barrier, self};
    for (int meeting = 1; meeting <= MEETINGS; meeting++) {
        if (meeting % 7 < 3 && meeting % self.count == self.index)
            nanosleep(&(struct timespec){.tv_nsec = 1000L * (meeting % 150)}, NULL);
        meetings->marks[meeting % 2][self.index] = meeting;
        barrier_wait(&waiter, nothing_to_do, NULL);
        for (int other = 0; other < self.count; other++)
            meetings->mistakes += meetings->marks[meeting % 2][other] != meeting;
    }
}

static void no_thread_leaves_a_barrier_early(void **state) {
    (void)state;
    for (int count = 1; count <= SEATS; count++) {
        struct meetings meetings = {0};
        threads_region(count, attend, &meetings);
        assert_int_equal(meetings.mistakes, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_buffers_are_apart_and_dead_ones_are_reused),
        cmocka_unit_test(each_task_runs_once_after_what_it_depends_on),
        cmocka_unit_test(no_thread_leaves_a_barrier_early),
        cmocka_unit_test(a_smaller_team_does_all_the_work),
        cmocka_unit_test(a_host_may_run_its_calls_in_any_order),
        cmocka_unit_test(the_callers_mode_neither_leaks_in_nor_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
