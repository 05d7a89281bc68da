// Trying each rule and gradient on many instances, and reporting the smallest that fails.
#include "passes/check.h"

#include "ir/suggestion.h"
#include "passes/check/instance.h"

#include <string.h>

enum {
    DEFAULT_TRIALS = 150,
    ATTEMPTS_PER_TRIAL = 20, // most random instances do not fit a pattern and its guards
    MIN_ATTEMPTS_PER_TRIAL = 3,
    SPARE_ATTEMPTS = 2000,
    SHRINKING_ATTEMPTS = 300,
};

// A rule or a gradient.
struct subject {
    const struct library *library;
    const struct rule *rule;
    const struct gradient *gradient;
    const char *name;
    struct position position;
};

typedef LIST(struct subject) subject_list;

struct attempt {
    struct context context;
    const struct subject *subject;
    uint64_t seed;
    bool rewrites_to_end;
    struct finding finding;
    int64_t size;
};

struct verdict {
    int agreements;
    struct finding finding; // the smallest difference, or else the most telling mismatch
    int64_t size;
};

static void run_attempt(void *data) {
    static const enum dtype floats[] = {DTYPE_F64, DTYPE_F64, DTYPE_F64, DTYPE_F64,
                                        DTYPE_F64, DTYPE_F32, DTYPE_BF16};
    struct attempt *attempt = data;
    const struct subject *subject = attempt->subject;
    struct instance instance;
    instance_start(&instance, &attempt->context, subject->library, attempt->seed,
                   subject->rule ? DTYPE_COUNT : floats[attempt->seed % COUNT_OF(floats)]);
    attempt->finding = subject->rule ? try_rule(&instance, subject->rule)
                                     : try_gradient(&instance, subject->gradient);
    if (attempt->rewrites_to_end && attempt->finding.outcome == OUTCOME_AGREES)
        attempt->finding = try_to_end(&instance, subject->rule);
    if (attempt->finding.outcome != OUTCOME_DIFFERS)
        return;
    // The shortest example, among those of the fewest elements. One with inputs beats any without.
    const struct tensor *inputs = instance_values(&instance, instance.graph, REGIME_ORDINARY);
    attempt->size = (int64_t)strlen(attempt->finding.example);
    for (int i = 0; i < instance.graph->inputs.count; i++)
        attempt->size += 4 * tensor_elements(&inputs[i]) + (inputs[i].dtype == DTYPE_F32 ? 0 : 40);
    attempt->size += strstr(attempt->finding.example, "\ninput ") ? 0 : 10000;
}

static const char *kept(struct context *context, const char *text) {
    return text ? formatted(context, "%s", text) : NULL;
}

struct record {
    struct context *context;
    struct verdict *verdict;
    struct attempt *attempt;
};

// A wrong result matters more than rewriting that does not stop.
static bool tells_more(struct finding finding, int64_t size, const struct verdict *verdict) {
    const struct finding *best = &verdict->finding;
    if (finding.outcome == OUTCOME_DIFFERS)
        return best->outcome != OUTCOME_DIFFERS || size < verdict->size;
    if (finding.outcome == OUTCOME_ENDLESS)
        return !best->example;
    return finding.outcome == OUTCOME_UNFIT && finding.reason &&
           (!best->reason || (finding.matched && !best->matched));
}

static void record_attempt(void *data) {
    const struct record *record = data;
    struct verdict *verdict = record->verdict;
    struct finding finding = record->attempt->finding, *best = &verdict->finding;
    if (record->attempt->context.failure == FAILURE_MEMORY)
        abandon(record->context, FAILURE_MEMORY, "%s", record->attempt->context.message);
    if (failed(&record->attempt->context))
        finding = (struct finding){.reason = record->attempt->context.message};
    verdict->agreements += finding.outcome == OUTCOME_AGREES;
    if (tells_more(finding, record->attempt->size, verdict)) {
        *best = finding;
        best->reason = kept(record->context, finding.reason);
        best->example = kept(record->context, finding.example);
        verdict->size = record->attempt->size;
    }
}

static struct verdict search(struct context *context, const struct subject *subject,
                             const struct check_options *options) {
    int trials = options->trials > 0 ? options->trials : DEFAULT_TRIALS;
    int64_t limit = (int64_t)trials * ATTEMPTS_PER_TRIAL + SPARE_ATTEMPTS;
    // Trivial instances meet a guard most easily, and must not crowd out the others.
    int64_t least = subject->rule ? (int64_t)trials * MIN_ATTEMPTS_PER_TRIAL : 0;
    struct verdict verdict = {0};
    for (int64_t i = 0; i < limit && !failed(context); i++) {
        struct attempt attempt = {.subject = subject,
                                  .rewrites_to_end = subject->rule && !verdict.finding.example};
        attempt.seed = (options->seed * 0x10001 + (uint64_t)i + 1) * 0xd1342543de82ef95;
        bool was_wrong = verdict.finding.outcome == OUTCOME_DIFFERS;
        context_guard(&attempt.context, run_attempt, &attempt);
        context_guard(context, record_attempt, &(struct record){context, &verdict, &attempt});
        context_release(&attempt.context);
        bool is_wrong = verdict.finding.outcome == OUTCOME_DIFFERS;
        if (is_wrong && !was_wrong)
            limit = i + SHRINKING_ATTEMPTS;
        if (!is_wrong && verdict.agreements >= trials && i >= least)
            break;
    }
    return verdict;
}

static const char *title_of(struct context *context, const struct subject *subject) {
    if (subject->gradient)
        return formatted(context, "grad %s", subject->name);
    return formatted(context, "rule %s (%s)", subject->name,
                     accuracy_names[subject->rule->accuracy]);
}

// Tells whether the subject passed.
static bool report_on(struct context *context, const struct subject *subject,
                      const struct verdict *verdict, struct text *report) {
    const struct finding *finding = &verdict->finding;
    const char *title = title_of(context, subject),
               *place = position_text(context, subject->position);
    if (finding->example) {
        append(context, report, "FAIL  %s: %s %s: %s. A counterexample:\n\n%s\n", place, title,
               finding->outcome == OUTCOME_ENDLESS ? "never stops" : "is wrong", finding->reason,
               finding->example);
    } else if (verdict->agreements == 0) {
        append(
            context, report,
            "FAIL  %s: %s was never instantiated%s%s. If it is right, give it a `sample` line.\n",
            place, title, finding->reason ? ": " : "", finding->reason ? finding->reason : "");
    } else {
        append(context, report, "ok    %s: %d instance%s\n", title, verdict->agreements,
               verdict->agreements == 1 ? "" : "s");
        return true;
    }
    return false;
}

// Oldest first. Each is tried with the library that it was written for.
static subject_list all_subjects(struct context *context, const struct library *library,
                                 const struct library *stop) {
    LIST(const struct library *) libraries = {0};
    subject_list subjects = {0};
    for (; library && library != stop; library = library->parent)
        PUSH(context, libraries, library);
    for (int i = libraries.count - 1; i >= 0; i--) {
        library = libraries.items[i];
        for (int j = 0; j < library->gradients.count; j++) {
            const struct gradient *gradient = library->gradients.items[j];
            PUSH(context, subjects,
                 (struct subject){library, NULL, gradient, gradient->call->callee->name,
                                  gradient->position});
        }
        for (int j = 0; j < library->rules.count; j++) {
            const struct rule *rule = library->rules.items[j];
            PUSH(context, subjects,
                 (struct subject){library, rule, NULL, rule->name, rule->position});
        }
    }
    return subjects;
}

static subject_list named_subjects(struct context *context, subject_list all, const char *names) {
    subject_list chosen = {0};
    for (const char *name = names; *(name += strspn(name, ", "));) {
        size_t length = strcspn(name, ", ");
        int count = chosen.count;
        struct suggestion near = {formatted(context, "%.*s", (int)length, name)};
        for (int i = 0; i < all.count; i++) {
            if (strcmp(all.items[i].name, near.given) == 0)
                PUSH(context, chosen, all.items[i]);
            suggest(&near, all.items[i].name);
        }
        if (chosen.count == count)
            fail(context, FAILURE_INVALID, "there is no rule or gradient `%.200s` to check%s",
                 near.given, suggestion_text(context, &near));
        name += length;
    }
    return chosen;
}

void check_library(struct context *context, const struct library *library,
                   const struct check_options *options, struct text *report) {
    subject_list subjects = all_subjects(context, library, options->stop);
    if (options->only)
        subjects = named_subjects(context, subjects, options->only);
    struct text names = {0};
    int failures = 0;
    for (int i = 0; i < subjects.count && !failed(context); i++) {
        struct verdict verdict = search(context, &subjects.items[i], options);
        if (!report_on(context, &subjects.items[i], &verdict, report))
            append(context, &names, "%s%s", failures++ ? ", " : "", subjects.items[i].name);
    }
    append(context, report, "%d checked, %d failed\n", subjects.count, failures);
    if (failures > 0)
        fail(context, FAILURE_MISMATCH, "%d of %d rules and gradients failed the check: %s",
             failures, subjects.count, text_string(&names));
}
