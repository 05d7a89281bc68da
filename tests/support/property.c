#include "tests/support/property.h"

#include <gradfuse/jit.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    TRIAL_SECONDS = 120,
    CHILD_STATUS = 64
};

struct search {
    struct context context;
    trial_generator generate;
    struct table tried; // the text of each trial that has run
    time_t deadline;
    // The simplest failure so far.
    struct choices best;
    enum verdict verdict;
    const char *text, *report;
};

static int setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value ? (int)strtol(value, NULL, 10) : otherwise;
}

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
static struct sigaction first_handlers[COUNT_OF(crashes)]; // a sanitizer's, if there is one

__attribute__((constructor)) static void remember_handlers(void) {
    for (int i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], NULL, &first_handlers[i]);
}

_Noreturn static void run_as_child(const struct trial *trial, int pipe_end) {
    // The test framework's handlers would carry on with the next test in this process.
    for (int i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], &first_handlers[i], NULL);
    dup2(pipe_end, STDERR_FILENO);
    alarm(TRIAL_SECONDS);
    struct text report = {0};
    enum verdict verdict = trial_run(trial, &report);
    fputs(text_string(&report), stderr);
    _exit(CHILD_STATUS + (int)verdict);
}

static enum verdict run_isolated(const struct trial *trial, struct text *report) {
    int ends[2], status = 0;
    fflush(NULL);
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0)
        abort();
    if (child == 0)
        run_as_child(trial, ends[1]);
    close(ends[1]);
    char buffer[512];
    for (ssize_t size; (size = read(ends[0], buffer, sizeof buffer)) > 0;)
        append(trial->context, report, "%.*s", (int)size, buffer);
    close(ends[0]);
    waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) >= CHILD_STATUS)
        return (enum verdict)(WEXITSTATUS(status) - CHILD_STATUS);
    append(trial->context, report, "crashed: %s\n",
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exited early");
    return VERDICT_CRASHED;
}

static bool is_simpler(const struct choices *a, const struct choices *b) {
    if (a->count != b->count)
        return a->count < b->count;
    for (int i = 0; i < a->count; i++)
        if (a->values[i] != b->values[i])
            return a->values[i] < b->values[i];
    return false;
}

// Runs the trial that `choices` give, and keeps it if it is the first or a simpler like failure.
static bool attempt(struct search *search, struct choices *choices) {
    struct context context = {0};
    struct trial trial = {.context = &context};
    choices->next = 0;
    trial_choose_settings(&trial, choices);
    search->generate(&trial, choices);
    trial.evaluator = setting("GRADFUSE_TEST_EVAL", trial.evaluator);
    choices->count = choices->next;
    bool first = !choices->replaying, kept = false;
    if (failed(&context)) {
        fprintf(stderr, "the generator failed: %s\n", context.message);
        abort();
    }
    const char *text = trial_text(&trial);
    if (first && setting("GRADFUSE_TEST_SHOW", 0))
        puts(text);
    if (first || (is_simpler(choices, &search->best) && strlen(text) <= strlen(search->text) + 8)) {
        void **seen = table_slot(&search->context, &search->tried, text, strlen(text));
        struct text report = {0};
        if (*seen) {
            kept = strcmp(text, search->text) == 0;
        } else {
            enum verdict verdict = run_isolated(&trial, &report);
            *seen = search;
            kept = first || verdict == search->verdict;
            if (kept) {
                search->verdict = verdict;
                search->text = formatted(&search->context, "%s", text);
                search->report = formatted(&search->context, "%s", text_string(&report));
            }
        }
    }
    if (kept)
        search->best = *choices;
    context_release(&context);
    return kept;
}

// Tries the best choices with those from `start` to `end` dropped, and `value` put at `start`
// unless it is negative.
static bool try_edit(struct search *search, int start, int end, int value) {
    if (time(NULL) >= search->deadline)
        return false;
    struct choices edited = search->best;
    edited.replaying = true;
    if (value >= 0)
        edited.values[start++] = value;
    memmove(&edited.values[start], &edited.values[end], (size_t)(edited.count - end) * sizeof(int));
    edited.count -= end - start;
    return attempt(search, &edited);
}

static bool drop_parts(struct search *search) {
    bool progress = false;
    for (int start = search->best.count - 1; start >= 0; start--) {
        if (start >= search->best.count || !search->best.starts[start])
            continue;
        int end = start + 1;
        while (end < search->best.count && !search->best.starts[end])
            end++;
        progress |= try_edit(search, start, end, -1);
    }
    return progress;
}

static bool lower_values(struct search *search) {
    bool progress = false;
    for (int i = 0; i < search->best.count; i++) {
        int value = search->best.values[i];
        progress |= (value > 0 && try_edit(search, i, i + 1, 0)) ||
                    (value > 1 && try_edit(search, i, i + 1, value / 2)) ||
                    (value > 2 && try_edit(search, i, i + 1, value - 1));
    }
    return progress;
}

static void shrink(struct search *search) {
    search->deadline = time(NULL) + setting("GRADFUSE_TEST_SHRINK", 20);
    for (bool progress = true; progress;) {
        progress = drop_parts(search);
        progress |= lower_values(search);
    }
}

static void print_failure(FILE *file, const struct search *search, const char *name, int seed) {
    fprintf(file, "# GRADFUSE_TEST_ONLY=%s GRADFUSE_TEST_SEED=%d fails:\n", name, seed);
    for (const char *line = search->report; *line;) {
        size_t length = strcspn(line, "\n");
        fprintf(file, "#   %.*s\n", (int)length, line);
        line += length + (line[length] != 0);
    }
    fprintf(file, "%s\n", search->text);
}

static bool seed_passes(const char *name, trial_generator generate, int seed) {
    struct search search = {.generate = generate, .text = ""};
    struct choices choices = {.state = (uint64_t)seed};
    choices.state = random_bits(&choices.state) + (uint64_t)(name[0] * 31 + name[1]);
    attempt(&search, &choices);
    bool passed = search.verdict == VERDICT_PASSED;
    if (!passed) {
        shrink(&search);
        print_failure(stdout, &search, name, seed);
        const char *folder = getenv("GRADFUSE_TEST_KEEP");
        FILE *file = folder
                         ? fopen(formatted(&search.context, "%s/%s-%d.gf", folder, name, seed), "w")
                         : NULL;
        if (file) {
            print_failure(file, &search, name, seed);
            fclose(file);
        }
    }
    context_release(&search.context);
    return passed;
}

bool property_holds(const char *name, trial_generator generate, int count) {
    const char *only = getenv("GRADFUSE_TEST_ONLY");
    if (only && strcmp(only, name) != 0)
        return true;
    // Reading the built-in rules here spares each child that work.
    jit_rules *rules = NULL;
    jit_rules_create(&rules);
    jit_rules_release(rules);
    int first = setting("GRADFUSE_TEST_SEED", 1), failures = 0;
    count = setting("GRADFUSE_TEST_COUNT", count);
    for (int i = 0; i < count && (failures == 0 || getenv("GRADFUSE_TEST_KEEP")); i++)
        failures += !seed_passes(name, generate, first + i);
    return failures == 0;
}
