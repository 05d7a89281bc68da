#include "jit/host/process.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned generation;
    int library_users, forks_waiting;
    bool exiting;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static _Thread_local bool thread_uses_library, thread_exits;

void process_lock(void) {
    pthread_mutex_lock(&process.lock);
}

void process_unlock(void) {
    pthread_mutex_unlock(&process.lock);
}

void process_wait(void) {
    pthread_cond_wait(&process.changed, &process.lock);
}

void process_wake(void) {
    pthread_cond_broadcast(&process.changed);
}

unsigned process_generation(void) {
    return process.generation;
}

static void before_fork(void) {
    process_lock();
    process.forks_waiting++;
    while (process.library_users > 0)
        process_wait();
}

static void after_fork_in_parent(void) {
    process.forks_waiting--;
    process_wake();
    process_unlock();
}

static void after_fork_in_child(void) {
    process.forks_waiting = 0;
    process.generation++;
    // The old one counts waiters that do not exist here.
    pthread_cond_init(&process.changed, NULL);
    process_unlock();
}

bool process_read_file(const char *path, char *text, size_t capacity) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    size_t length = 0;
    ssize_t got = 0;
    while ((got = read(file, text + length, capacity - 1 - length)) > 0)
        length += (size_t)got;
    close(file);
    text[length] = '\0';
    return length > 0;
}

// A host may fork before it loads this library. Linux remembers that in the process's flags.
static bool was_forked_without_exec(void) {
    enum {
        FIELDS_BEFORE_FLAGS = 7,
        FORKED_WITHOUT_EXEC = 0x40
    };
    char status[512];
    const char *field =
        process_read_file("/proc/self/stat", status, sizeof status) ? strrchr(status, ')') : NULL;
    for (int i = 0; field && i < FIELDS_BEFORE_FLAGS; i++)
        field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & FORKED_WITHOUT_EXEC) != 0;
}

// Other threads must be out of the libraries, and stay out, before their globals are destroyed.
static void before_exit(void *unused) {
    (void)unused;
    process_lock();
    process.exiting = thread_exits = true;
    while (process.library_users > thread_uses_library)
        process_wait();
    process_unlock();
}

// LLVM registers destructors as it goes, and they would run before a handler from atexit(). Only
// the exiting thread's own destructors, which this C++ hook of glibc's adds to, run sooner.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern int __cxa_thread_atexit_impl(void (*destructor)(void *), void *argument, void *library)
    __attribute__((weak));

__attribute__((constructor)) static void set_up(void) {
    if (__cxa_thread_atexit_impl && syscall(SYS_gettid) == getpid())
        __cxa_thread_atexit_impl(before_exit, NULL, &process);
    process.generation = was_forked_without_exec();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

bool process_use_library(struct context *context, void (*work)(void *data), void *data) {
    process_lock();
    while (process.forks_waiting > 0)
        process_wait();
    bool refused = process.exiting && !thread_exits;
    process.library_users++;
    process_unlock();

    thread_uses_library = true;
    if (refused)
        fail(context, FAILURE_UNSUPPORTED, "the process is exiting");
    else
        context_guard(context, work, data);
    thread_uses_library = false;

    process_lock();
    process.library_users--;
    if (process.forks_waiting > 0 || process.exiting)
        process_wake();
    process_unlock();
    return !failed(context);
}

double process_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

void lap(double *start, double *total) {
    double now = process_milliseconds();
    *total += now - *start;
    *start = now;
}
