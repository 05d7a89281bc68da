#include "capi/cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum flag_kind {
    FLAG_SWITCH,
    FLAG_TEXT,
    FLAG_WORDS,  // may be repeated
    FLAG_NAMES,  // may be repeated, or hold several names with commas between
    FLAG_CHOICE, // the position of its word in `value`
    FLAG_COUNT,
    FLAG_SEED,
};

enum {
    RUNNING = COMMAND_RUN | COMMAND_COMPARE,
    COMPILING = RUNNING | COMMAND_DUMP,
    WITH_RULES = COMPILING | COMMAND_OPT | COMMAND_GRAD | COMMAND_CHECK_RULES,
    EVERY_COMMAND = WITH_RULES | COMMAND_CACHE,
    MAX_COUNT = 100000000,
};

struct flag {
    const char *name, *value;
    enum flag_kind kind;
    size_t offset;
    unsigned commands;
    const char *help;
    const char *short_name;
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {"--input", "NAME=FILE.npy", FLAG_WORDS, FIELD(inputs), RUNNING,
     "an input, or FILE.safetensors for many; the rest are random"},
    {"--dim", "NAME=N", FLAG_WORDS, FIELD(dims), COMPILING,
     "binds a symbolic dimension that no given input fixes"},
    {"--seed", "N", FLAG_SEED, FIELD(seed), RUNNING | COMMAND_CHECK_RULES,
     "chooses the random values (default 0)"},
    {"--output-dir", "DIR", FLAG_TEXT, FIELD(output_directory), COMMAND_RUN,
     "creates DIR and writes NAME.npy for each output"},
    {"--without", "NAMES", FLAG_NAMES, FIELD(without), COMMAND_COMPARE,
     "the rules or passes whose effect to measure"},
    {"--baseline-plan", "FIELDS", FLAG_TEXT, FIELD(baseline_plan), COMMAND_COMPARE,
     "forces these on the baseline, in place of --plan"},
    {"--sweep", "NAME=A,B,C|FIRST..LAST", FLAG_TEXT, FIELD(sweep), COMMAND_COMPARE,
     "compares at each size of a dimension; a range doubles"},
    {"--plot", "FILE.svg", FLAG_TEXT, FIELD(plot), COMMAND_COMPARE, "draws the sweep"},
    {"--seconds", "N", FLAG_COUNT, FIELD(seconds), COMMAND_COMPARE,
     "the longest to wait for a verdict at one size (default 8)"},
    {"--repeat", "N", FLAG_COUNT, FIELD(repeat), COMMAND_COMPARE,
     "takes this many rounds, whatever the interval"},
    {"--check", NULL, FLAG_SWITCH, FIELD(check), RUNNING,
     "compares with the reference interpreter"},
    {"--engine", "jit|eval|reference", FLAG_CHOICE, FIELD(engine), RUNNING,
     "generated code (default), the evaluator or the interpreter"},
    {"--threads", "N", FLAG_COUNT, FIELD(threads), COMPILING,
     "threads to run on (default: all that are allowed)"},
    {"--repeat", "N", FLAG_COUNT, FIELD(repeat), COMMAND_RUN, "timed runs, after one warm-up"},
    {"--profile", NULL, FLAG_SWITCH, FIELD(profile), RUNNING,
     "shows each kernel's time, GFLOP/s and bytes moved"},
    {"--json", NULL, FLAG_SWITCH, FIELD(json), RUNNING | COMMAND_CACHE,
     "prints one JSON object and nothing else"},
    {"--stage", "graph|optimized|plan|dot|tile|llvm|asm", FLAG_CHOICE, FIELD(stage), COMMAND_DUMP,
     "what to show (default plan)"},
    {"--passes", "NAMES", FLAG_NAMES, FIELD(passes), COMMAND_OPT,
     "runs only these passes, in this order"},
    {"--print-each", NULL, FLAG_SWITCH, FIELD(print_each), COMMAND_OPT,
     "prints the graph after each pass"},
    {"--explain", "RULE[@VALUE]", FLAG_TEXT, FIELD(explain), COMMAND_OPT,
     "tells why a rule did not fire"},
    {"--wrt", "NAMES", FLAG_NAMES, FIELD(wrt), COMMAND_GRAD,
     "the inputs to differentiate by (default: all floats)"},
    {"--of", "NAMES", FLAG_NAMES, FIELD(of), COMMAND_GRAD,
     "the outputs that receive a gradient (default: all floats)"},
    {"--forward", "FILE", FLAG_TEXT, FIELD(forward), COMMAND_GRAD,
     "writes the forward graph of a pair"},
    {"--backward", "FILE", FLAG_TEXT, FIELD(backward), COMMAND_GRAD,
     "writes the backward graph of a pair"},
    {"--output", "FILE", FLAG_TEXT, FIELD(output), COMMAND_DUMP | COMMAND_OPT | COMMAND_GRAD,
     "writes to FILE in place of standard output", "-o"},
    {"--only", "NAMES", FLAG_NAMES, FIELD(only), COMMAND_CHECK_RULES,
     "checks only these rules and gradients"},
    {"--all", NULL, FLAG_SWITCH, FIELD(all), COMMAND_CHECK_RULES,
     "checks the built-in rules as well as those in the files"},
    {"--trials", "N", FLAG_COUNT, FIELD(trials), COMMAND_CHECK_RULES, "tries for each rule"},
    {"--rules", "FILE", FLAG_WORDS, FIELD(rules), WITH_RULES,
     "adds definitions, gradients and rewrite rules"},
    {"--plugin", "FILE.so", FLAG_WORDS, FIELD(plugins), WITH_RULES, "adds passes written in C"},
    {"--disable", "NAMES", FLAG_NAMES, FIELD(disable), COMPILING | COMMAND_OPT,
     "leaves out these rules or passes"},
    {"--target", "NAME", FLAG_TEXT, FIELD(target), COMPILING,
     "the instruction set, such as avx2 (default: this machine's)"},
    {"--plan", "FIELDS", FLAG_TEXT, FIELD(plan), COMPILING,
     "forces these on the kernels' plans, as `dump` prints them"},
    {"--pack-constants", NULL, FLAG_SWITCH, FIELD(pack_constants), COMPILING,
     "packs inputs marked constant once, during the warm-up"},
    {"--cache-dir", "DIR", FLAG_TEXT, FIELD(cache_directory), RUNNING | COMMAND_CACHE,
     "the disk cache (default: $GRADFUSE_CACHE_DIR, else XDG's)"},
    {"--no-cache", NULL, FLAG_SWITCH, FIELD(no_cache), RUNNING,
     "neither reads nor writes the disk cache"},
    {"--perf-map", NULL, FLAG_SWITCH, FIELD(perf_map), RUNNING,
     "names the kernels for perf, in /tmp/perf-PID.map"},
    {"--log", "warning|info|debug", FLAG_CHOICE, FIELD(log_level), COMPILING,
     "how much to say on standard error; info explains cache misses"},
    {"--help", NULL, FLAG_SWITCH, FIELD(help), EVERY_COMMAND, "shows this help", "-h"},
};

bool parse_number(const char *text, uint64_t limit, uint64_t *number) {
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    errno = 0;
    *number = strtoull(text, NULL, 10);
    return errno == 0 && *number <= limit;
}

struct words split_names(struct scope *scope, const char *list) {
    struct words names = {0};
    if (!list)
        return names;
    char *rest = scope_format(scope, "%s", list);
    names.items = NEW(scope, const char *, strlen(list) + 1);
    while (rest)
        names.items[names.count++] = strsep(&rest, ",");
    return names;
}

const char *join_names(struct scope *scope, const char *first, const char *second) {
    if (first && second)
        return scope_format(scope, "%s,%s", first, second);
    return first ? first : second;
}

static bool spells(const char *word, const char *text, size_t length) {
    return word && strlen(word) == length && memcmp(word, text, length) == 0;
}

static const struct flag *find_flag(const struct command *command, const char *argument) {
    size_t length = strcspn(argument, "=");
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if ((flag->commands & command->id) &&
            (spells(flag->name, argument, length) || spells(flag->short_name, argument, length)))
            return flag;
    }
    stop(EXIT_BAD_USAGE, "%s has no option %.*s; see 'gradfuse %s --help'", command->name,
         (int)length, argument, command->name);
}

static int parse_choice(const struct flag *flag, const char *value) {
    const char *choice = flag->value;
    for (int position = 0; *choice; position++) {
        size_t length = strcspn(choice, "|");
        if (spells(value, choice, length))
            return position;
        choice += length + (choice[length] == '|');
    }
    stop(EXIT_BAD_USAGE, "%s expects %s, not '%s'", flag->name, flag->value, value);
}

static int parse_count(const struct flag *flag, const char *value) {
    uint64_t count = 0;
    if (!parse_number(value, MAX_COUNT, &count) || count == 0)
        stop(EXIT_BAD_USAGE, "%s expects a whole number from 1 to %d, not '%s'", flag->name,
             MAX_COUNT, value);
    return (int)count;
}

// No list can be longer than the command line, which is `capacity`.
static void add_word(struct scope *scope, struct words *words, int capacity, const char *word) {
    if (!words->items)
        words->items = NEW(scope, const char *, capacity);
    words->items[words->count++] = word;
}

static void set_flag(struct scope *scope, const struct flag *flag, const char *value, int capacity,
                     struct options *options) {
    void *field = (char *)options + flag->offset;
    switch (flag->kind) {
    case FLAG_SWITCH:
        *(bool *)field = true;
        break;
    case FLAG_TEXT:
        *(const char **)field = value;
        break;
    case FLAG_WORDS:
        add_word(scope, field, capacity, value);
        break;
    case FLAG_NAMES:
        *(const char **)field = join_names(scope, *(const char **)field, value);
        break;
    case FLAG_CHOICE:
        *(int *)field = parse_choice(flag, value);
        break;
    case FLAG_COUNT:
        *(int *)field = parse_count(flag, value);
        break;
    case FLAG_SEED:
        if (!parse_number(value, UINT64_MAX, field))
            stop(EXIT_BAD_USAGE, "%s expects a whole number, not '%s'", flag->name, value);
        break;
    }
}

static void check_operands(const struct command *command, const struct words *operands) {
    if (operands->count < command->min_operands)
        stop(EXIT_BAD_USAGE, "%s expects %s; see 'gradfuse %s --help'", command->name,
             command->operands, command->name);
    if (operands->count > command->max_operands)
        stop(EXIT_BAD_USAGE, "%s expects only %s, but was also given '%s'", command->name,
             command->operands, operands->items[command->max_operands]);
}

struct options parse_options(struct scope *scope, const struct command *command, int count,
                             char **arguments) {
    struct options options = {.operands.items = NEW(scope, const char *, count),
                              .stage = JIT_STAGE_PLAN};
    bool flags_ended = false;
    for (int i = 0; i < count; i++) {
        const char *argument = arguments[i];
        if (flags_ended || argument[0] != '-' || !argument[1]) {
            add_word(scope, &options.operands, count, argument);
            continue;
        }
        if (strcmp(argument, "--") == 0) {
            flags_ended = true;
            continue;
        }
        const struct flag *flag = find_flag(command, argument);
        const char *equals = strchr(argument, '=');
        const char *value = equals ? equals + 1 : "";
        bool takes_value = flag->kind != FLAG_SWITCH;
        if (!takes_value && equals)
            stop(EXIT_BAD_USAGE, "%s takes no value", flag->name);
        if (takes_value && !equals && i + 1 < count)
            value = arguments[++i];
        if (takes_value && !*value)
            stop(EXIT_BAD_USAGE, "%s expects %s", flag->name, flag->value);
        set_flag(scope, flag, value, count, &options);
    }
    if (!options.help)
        check_operands(command, &options.operands);
    return options;
}

static void print_flag(const struct flag *flag) {
    enum {
        HELP_COLUMN = 26
    };
    int width = printf("  ");
    if (flag->short_name)
        width += printf("%s, ", flag->short_name);
    width += printf("%s", flag->name);
    if (flag->value)
        width += printf(" %s%s", flag->value, flag->kind == FLAG_WORDS ? "..." : "");
    if (width >= HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", flag->help);
}

void print_command_help(const struct command *command) {
    printf("Usage: gradfuse %s %s [OPTIONS]\n\n%s.\n%s\n\nOptions:\n", command->name,
           command->operands, command->summary, command->details);
    for (int i = 0; i < COUNT_OF(flags); i++) {
        if (flags[i].commands & command->id)
            print_flag(&flags[i]);
    }
}
