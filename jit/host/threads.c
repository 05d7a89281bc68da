#include "jit/host/threads.h"

#include "jit/host/process.h"
#include "jit/host/quota.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// ThreadSanitizer cannot see into the OpenMP runtime, so it is told what a region orders.
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define UNDER_THREAD_SANITIZER
#endif
#endif
#if defined(UNDER_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#define HAPPENS_BEFORE(address) __tsan_release(address)
#define HAPPENS_AFTER(address) __tsan_acquire(address)
#else
#define HAPPENS_BEFORE(address) (void)(address)
#define HAPPENS_AFTER(address) (void)(address)
#endif

static int smaller(int a, int b) {
    return a < b ? a : b;
}

// Read once in each process, so that the default does not wander from run to run.
static int container_cpus(void) {
    static atomic_int cpus;
    static atomic_uint read_in;
    if (read_in != process_generation() + 1) {
        cpus = quota_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
        read_in = process_generation() + 1;
    }
    return cpus;
}

// LLVM's runtime counts the process's CPUs, and resets the affinity of a thread that is new to it,
// so the thread's own is read first. That says nothing where OpenMP itself has bound the thread.
static int affinity_cpus(void) {
    cpu_set_t set;
    bool known = sched_getaffinity(0, sizeof set, &set) == 0;
    int cpus = omp_get_num_procs();
    return known && omp_get_proc_bind() == omp_proc_bind_false ? smaller(cpus, CPU_COUNT(&set))
                                                               : cpus;
}

// Asking for the affinity costs more than a tiny program, so the answer lasts for one clock tick.
static int machine_cpus(void) {
    static _Thread_local struct {
        struct timespec time;
        int cpus;
    } last;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (last.cpus == 0 || now.tv_nsec != last.time.tv_nsec || now.tv_sec != last.time.tv_sec) {
        last.cpus = smaller(smaller(affinity_cpus(), container_cpus()), MAX_THREADS);
        last.time = now;
    }
    return last.cpus;
}

int threads_allowed(void) {
    int cpus = machine_cpus(); // before any other call of OpenMP
    if (omp_in_parallel() && omp_get_active_level() >= omp_get_max_active_levels())
        return 1;
    return smaller(smaller(omp_get_max_threads(), omp_get_thread_limit()), cpus);
}

bool threads_openmp_is_safe(void) {
    return process_generation() == 0 || syscall(SYS_gettid) != getpid();
}

// libgomp keeps a pool for each thread that opens regions, so in a forked child a new thread can
// open them on the survivor's behalf. Only the survivor calls on it.
static struct {
    unsigned generation;
    sem_t asked, answered;
    void (*work)(void *state);
    void *state;
} deputy;

static void take(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0)
        continue; // a signal
}

static void *serve(void *unused) {
    for (;;) {
        take(&deputy.asked);
        deputy.work(deputy.state);
        sem_post(&deputy.answered);
    }
    return unused;
}

static bool have_deputy(void) {
    if (deputy.generation == process_generation())
        return true;
    sem_init(&deputy.asked, 0, 0);
    sem_init(&deputy.answered, 0, 0);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, NULL) != 0)
        return false;
    pthread_detach(thread);
    deputy.generation = process_generation();
    return true;
}

void threads_call_safely(void (*work)(void *state), void *state) {
    if (threads_openmp_is_safe() || !have_deputy()) {
        work(state);
        return;
    }
    deputy.work = work;
    deputy.state = state;
    sem_post(&deputy.asked);
    take(&deputy.answered);
}

struct region {
    int count;
    void (*work)(struct teammate self, void *state);
    void *state;
};

static void take_part(struct region *region) {
    HAPPENS_AFTER(region);
    region->work((struct teammate){omp_get_thread_num(), omp_get_num_threads()}, region->state);
    HAPPENS_BEFORE(&region->state);
}

__attribute__((no_sanitize("thread"))) static void open_region(void *data) {
    struct region *region = data;
    if (!threads_openmp_is_safe()) {
        region->work((struct teammate){0, 1}, region->state);
        return;
    }
    HAPPENS_BEFORE(region);
#pragma omp parallel num_threads(region->count)
    take_part(region);
    HAPPENS_AFTER(&region->state);
}

void threads_region(int count, void (*work)(struct teammate self, void *state), void *state) {
    threads_call_safely(open_region, &(struct region){count, work, state});
}

void threads_barrier(void *state) {
    HAPPENS_BEFORE(state);
#pragma omp barrier
    HAPPENS_AFTER(state);
}

struct share {
    int count;
    atomic_int next;
    void (*work)(int index, void *state);
    void *state;
};

static void *take_share(void *data) {
    struct share *share = data;
    for (int index; (index = share->next++) < share->count;)
        share->work(index, share->state);
    return NULL;
}

void threads_share(int count, void (*work)(int index, void *state), void *state) {
    enum {
        MAX_HELPERS = 31
    };
    struct share share = {count, 0, work, state};
    pthread_t helpers[MAX_HELPERS];
    int wanted = smaller(smaller(count, threads_allowed()) - 1, MAX_HELPERS), started = 0;
    while (started < wanted && pthread_create(&helpers[started], NULL, take_share, &share) == 0)
        started++;
    take_share(&share);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}
