#include "codegen/schedule/independence.h"

static const bool *arguments_written(struct context *context, const struct step *step) {
    bool *is_written = NEW(context, bool, step->arguments.count);
    statement_list statements = tile_statements(context, step->kernel);
    for (int i = 0; i < statements.count; i++) {
        buffer_list results = statement_results(context, statements.items[i]);
        for (int j = 0; j < results.count; j++)
            if (results.items[j]->space == SPACE_ARGUMENT)
                is_written[results.items[j]->argument] = true;
    }
    return is_written;
}

// A step's arguments, with one number for each piece of memory: an updated input and its output are
// two storages. The outputs are the first storages.
static const int *memory_of(struct context *context, const struct schedule *schedule,
                            const struct step *step) {
    int *memory = NEW(context, int, step->arguments.count);
    for (int i = 0; i < step->arguments.count; i++) {
        const struct storage *storage = &schedule->storages.items[step->arguments.items[i]];
        memory[i] = storage->kind == STORAGE_OUTPUT ? storage->port : step->arguments.items[i];
    }
    return memory;
}

// By storage: whether it is an output that a run may give the memory of an input.
static const bool *find_aliases(struct context *context, const struct schedule *schedule) {
    bool *is_alias = NEW(context, bool, schedule->storages.count);
    for (int i = 0; i < schedule->in_place.count; i++)
        is_alias[schedule->in_place.items[i].output] = true;
    return is_alias;
}

// The last group of independent steps that named a storage, and the last that wrote it.
struct last_use {
    int named, written;
};

void find_independent_steps(struct context *context, struct schedule *schedule) {
    struct last_use *uses = NEW(context, struct last_use, schedule->storages.count);
    const bool *is_alias = find_aliases(context, schedule);
    int group = 0;
    for (int s = 0; s < schedule->steps.count; s++) {
        struct step *step = &schedule->steps.items[s];
        if (step->prepares)
            continue;
        const int *arguments = memory_of(context, schedule, step);
        const bool *is_written = arguments_written(context, step);
        bool depends = group == 0;
        for (int i = 0; i < step->arguments.count; i++)
            depends |= is_written[i] ? uses[arguments[i]].named == group || is_alias[arguments[i]]
                                     : uses[arguments[i]].written == group;
        step->is_independent = !depends;
        group += depends;
        for (int i = 0; i < step->arguments.count; i++) {
            uses[arguments[i]].named = group;
            if (is_written[i])
                uses[arguments[i]].written = group;
        }
    }
}
