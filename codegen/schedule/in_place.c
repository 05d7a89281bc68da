#include "codegen/schedule/in_place.h"

// `load` or `store` is NULL where the statement takes whole tiles.
struct read {
    const struct statement *statement;
    const struct expr *load;
};

struct write {
    const struct statement *statement;
    const struct store *store;
};

// What a kernel, or one of its phases, does with an argument.
struct use {
    LIST(struct read) reads;
    LIST(struct write) writes;
    bool is_summed_into; // by an mma, which is not among the writes
};

static struct use *use_of(struct use *uses, const struct buffer *buffer) {
    return buffer->space == SPACE_ARGUMENT ? &uses[buffer->argument] : NULL;
}

static void note_read(struct context *context, struct use *use, const struct statement *statement,
                      const struct expr *load) {
    if (use)
        PUSH(context, use->reads, (struct read){statement, load});
}

static void note_write(struct context *context, struct use *use, const struct statement *statement,
                       const struct store *store) {
    if (use)
        PUSH(context, use->writes, (struct write){statement, store});
}

static void note_statement(struct context *context, struct use *uses,
                           const struct statement *statement) {
    expr_list roots = statement_exprs(context, statement);
    expr_list exprs = exprs_below(context, roots.items, roots.count);
    for (int i = 0; i < exprs.count; i++)
        if (exprs.items[i]->kind == EXPR_LOAD)
            note_read(context, use_of(uses, exprs.items[i]->buffer), statement, exprs.items[i]);
    buffer_list operands = tile_operands(context, statement);
    for (int i = 0; i < operands.count; i++)
        note_read(context, use_of(uses, operands.items[i]), statement, NULL);
    if (statement->kind == STATEMENT_MAP) {
        for (int i = 0; i < statement->map.stores.count; i++) {
            const struct store *store = &statement->map.stores.items[i];
            note_write(context, use_of(uses, store->buffer), statement, store);
        }
    } else if (statement->kind == STATEMENT_TRANSPOSE) {
        note_write(context, use_of(uses, statement->transpose.to.buffer), statement,
                   statement->transpose.completes);
    } else if (statement->kind == STATEMENT_MMA && use_of(uses, statement->mma.c.buffer)) {
        use_of(uses, statement->mma.c.buffer)->is_summed_into = true;
    }
}

// Whether `map` computes what `writer` stores.
static bool computes_for(const struct statement *map, const struct statement *writer) {
    if (map->kind != STATEMENT_MAP || writer->kind != STATEMENT_TRANSPOSE)
        return map == writer;
    for (int i = 0; i < map->map.stores.count; i++)
        if (map->map.stores.items[i].buffer == writer->transpose.from.buffer)
            return true;
    return false;
}

// Whether the read is of just the element that the write then replaces.
static bool are_paired(struct read read, struct write write) {
    return read.load && write.store && !write.store->combines &&
           computes_for(read.statement, write.statement) &&
           read.load->operands[0] == write.store->index &&
           read.load->dtype == write.store->value->dtype;
}

static bool can_share(const struct use *output, const struct use *input) {
    return output->writes.count == 1 && input->reads.count == 1 &&
           are_paired(input->reads.items[0], output->writes.items[0]);
}

// A schedule may have several statements for a result, of which one delivers each element.
static bool are_all_paired(const struct use *output, const struct use *input) {
    if (output->is_summed_into || output->writes.count != input->reads.count)
        return can_share(output, input);
    for (int i = 0; i < input->reads.count; i++) {
        bool is_paired = false;
        for (int j = 0; j < output->writes.count; j++)
            is_paired |= are_paired(input->reads.items[i], output->writes.items[j]);
        if (!is_paired)
            return false;
    }
    return true;
}

static void note_body(struct context *context, struct use *uses, statement_list body) {
    for (int i = 0; i < body.count; i++) {
        note_statement(context, uses, body.items[i]);
        note_body(context, uses, body.items[i]->body);
        note_body(context, uses, body.items[i]->otherwise);
    }
}

// For each input, the output that updates it or else -1.
static const int *find_updaters(const struct graph *graph) {
    int *updaters = NEW(graph->context, int, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        updaters[i] = -1;
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].updates)
            updaters[updated_input(&graph->outputs.items[i])] = i;
    return updaters;
}

// The output that updates the input that `storage` is, or -1.
static int updater_of(const struct storage *storage, const int *updaters) {
    return storage->kind == STORAGE_INPUT ? updaters[storage->port] : -1;
}

static bool is_update(const struct plan *plan, const struct storage *storage) {
    return storage->kind == STORAGE_OUTPUT && plan->graph->outputs.items[storage->port].updates;
}

// What the steps so far have done to the memory of an updated input.
enum contents {
    INTACT,
    REPLACED,    // some elements, each once and for good. The others may be read to replace them
    OVERWRITTEN, // nothing may be read
};

struct hazards {
    const struct plan *plan;
    const struct storage *storages;
    const int *updaters;
    enum contents *contents; // by output, as is the next
    bool *is_unsafe;
    bool found;
};

// A scatter may come to an element twice. So may groups of rows whose offsets fall, and a chain, to
// any but those of its sums.
static bool may_write_twice(const struct plan *plan, const struct step *step, int phase,
                            int output) {
    const struct kernel *kernel = plan->kernels.items[step->position];
    if (kernel->kind == KERNEL_WRITE)
        return phase == step->kernel->phases.count - 1;
    const struct node *first = kernel->members.items[0].node;
    if (first->op == OP_GROUPED_CONTRACT)
        return groups_rows(first);
    for (int i = 0; kernel->kind == KERNEL_CHAIN && i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        for (int j = 0; member->stored && !member->follows && j < plan->destinations.count; j++)
            if (plan->destinations.items[j].node == member->node &&
                plan->destinations.items[j].output == output)
                return true;
    }
    return false;
}

static void check_update(struct hazards *hazards, int output, const struct use *written,
                         const struct use *read, bool writes_twice) {
    enum contents *contents = &hazards->contents[output];
    bool changes = written->writes.count > 0 || written->is_summed_into;
    bool replaces = changes && !writes_twice && are_all_paired(written, read);
    bool is_safe = read->reads.count == 0 ||
                   (replaces ? *contents <= REPLACED : !changes && *contents == INTACT);
    hazards->found |= !is_safe && !hazards->is_unsafe[output];
    hazards->is_unsafe[output] |= !is_safe;
    if (changes && *contents != OVERWRITTEN)
        *contents = replaces && !written->is_summed_into ? REPLACED : OVERWRITTEN;
}

static void check_phase(struct hazards *hazards, const struct step *step, int phase) {
    static const struct use unused;
    struct context *context = hazards->plan->graph->context;
    const int *arguments = step->arguments.items;
    struct use *uses = NEW(context, struct use, step->arguments.count);
    note_body(context, uses, step->kernel->phases.items[phase]->body);
    for (int i = 0; i < step->arguments.count; i++) {
        const struct storage *storage = &hazards->storages[arguments[i]];
        int output = is_update(hazards->plan, storage) ? storage->port
                                                       : updater_of(storage, hazards->updaters);
        const struct use *written = &unused, *read = &unused;
        for (int j = 0; output >= 0 && j < step->arguments.count; j++) {
            written = arguments[j] == output ? &uses[j] : written;
            read = updater_of(&hazards->storages[arguments[j]], hazards->updaters) == output
                       ? &uses[j]
                       : read;
        }
        // A step that names both the output and the input is checked once.
        if (output >= 0 && (storage->kind == STORAGE_OUTPUT || written == &unused))
            check_update(hazards, output, written, read,
                         may_write_twice(hazards->plan, step, phase, output));
    }
}

static bool names_state(const struct hazards *hazards, const struct step *step) {
    for (int i = 0; i < step->arguments.count; i++) {
        const struct storage *storage = &hazards->storages[step->arguments.items[i]];
        if (is_update(hazards->plan, storage) || updater_of(storage, hazards->updaters) >= 0)
            return true;
    }
    return false;
}

bool find_unsafe_updates(const struct schedule *schedule, const struct plan *plan,
                         bool *is_unsafe) {
    struct context *context = plan->graph->context;
    struct hazards hazards = {plan, schedule->storages.items, find_updaters(plan->graph),
                              NEW(context, enum contents, plan->graph->outputs.count)};
    hazards.is_unsafe = is_unsafe;
    for (int i = 0; i < schedule->steps.count; i++) {
        const struct step *step = &schedule->steps.items[i];
        for (int j = 0; names_state(&hazards, step) && j < step->kernel->phases.count; j++)
            check_phase(&hazards, step, j);
    }
    return hazards.found;
}

void bind_updates(struct schedule *schedule, const struct plan *plan) {
    struct storage *storages = schedule->storages.items;
    bool has_checked = false; // since the last step that awaits checks
    for (int i = 0; i < schedule->steps.count; i++) {
        struct step *step = &schedule->steps.items[i];
        bool checks = false;
        for (int j = 0; j < step->arguments.count; j++) {
            step->awaits_checks |=
                has_checked && is_update(plan, &storages[step->arguments.items[j]]);
            checks |= storages[step->arguments.items[j]].kind == STORAGE_EXTREME;
        }
        has_checked = checks || (has_checked && !step->awaits_checks);
    }
    const int *updaters = find_updaters(plan->graph);
    for (int i = 0; i < schedule->storages.count; i++)
        if (updater_of(&storages[i], updaters) >= 0)
            storages[i] = (struct storage){STORAGE_OUTPUT, updaters[storages[i].port]};
}

void find_in_place(struct schedule *schedule, const struct plan *plan) {
    struct context *context = plan->graph->context;
    int *pieces = NEW(context, int, plan->graph->outputs.count);
    for (int i = 0; i < plan->destinations.count; i++)
        pieces[plan->destinations.items[i].output]++;
    const struct storage *storages = schedule->storages.items;
    // The memory of an updated input is needed to the end.
    bool *used_later = NEW(context, bool, schedule->storages.count);
    const int *updaters = find_updaters(plan->graph);
    for (int i = 0; i < schedule->storages.count; i++)
        used_later[i] = updater_of(&storages[i], updaters) >= 0;
    for (int i = schedule->steps.count - 1; i >= 0; i--) {
        const struct step *step = &schedule->steps.items[i];
        const int *arguments = step->arguments.items;
        struct use *uses = NEW(context, struct use, step->arguments.count);
        statement_list statements = tile_statements(context, step->kernel);
        for (int j = 0; j < statements.count; j++)
            note_statement(context, uses, statements.items[j]);
        for (int out = 0; out < step->arguments.count; out++) {
            const struct storage *output = &storages[arguments[out]];
            bool is_whole = output->kind == STORAGE_OUTPUT && pieces[output->port] == 1 &&
                            !is_update(plan, output);
            for (int in = 0; is_whole && in < step->arguments.count; in++)
                if (storages[arguments[in]].kind == STORAGE_INPUT && !used_later[arguments[in]] &&
                    can_share(&uses[out], &uses[in]))
                    PUSH(context, schedule->in_place,
                         (struct in_place){output->port, storages[arguments[in]].port});
        }
        for (int j = 0; j < step->arguments.count; j++)
            used_later[arguments[j]] = true;
    }
}
