// The command line. One table in options.c gives each flag its field, its commands and its help.
#pragma once

#include "capi/cli/scope.h"

// Bits, so that a flag can name the commands that take it.
enum command_id {
    COMMAND_RUN = 1 << 0,
    COMMAND_COMPARE = 1 << 1,
    COMMAND_DUMP = 1 << 2,
    COMMAND_OPT = 1 << 3,
    COMMAND_GRAD = 1 << 4,
    COMMAND_CHECK_RULES = 1 << 5,
    COMMAND_CACHE = 1 << 6,
};

struct words {
    const char **items;
    int count;
};

struct options {
    struct words operands;
    struct words rules, plugins, inputs, dims;
    const char *disable, *without, *passes, *only, *wrt, *of; // names, with commas between
    const char *output, *output_directory, *forward, *backward, *cache_directory;
    const char *target, *plan, *baseline_plan, *explain, *sweep, *plot;
    int engine, stage, log_level;         // the library's enums
    int threads, repeat, seconds, trials; // 0 when not given
    uint64_t seed;
    bool check, json, profile, no_cache, pack_constants, perf_map, print_each, all, help;
};

struct command {
    const char *name;
    enum command_id id;
    const char *operands; // as the help shows them
    int min_operands, max_operands;
    const char *summary, *details;
    enum exit_status (*run)(struct scope *scope, const struct options *options);
};

// `arguments` are those after the command's name.
struct options parse_options(struct scope *scope, const struct command *command, int count,
                             char **arguments);
void print_command_help(const struct command *command);

// False unless all of `text` is a whole number from 0 to `limit`.
bool parse_number(const char *text, uint64_t limit, uint64_t *number);
// The names in a list with commas between; none for NULL.
struct words split_names(struct scope *scope, const char *list);
// Either list may be NULL.
const char *join_names(struct scope *scope, const char *first, const char *second);
