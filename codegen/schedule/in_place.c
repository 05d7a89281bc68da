#include "codegen/schedule/in_place.h"

// What a kernel does with one of its arguments.
struct use {
    int writers, loads;
    const struct statement *writer; // the last of each
    const struct statement *reader;
    const struct store *store;
    const struct expr *load;
};

static struct use *use_of(struct use *uses, const struct buffer *buffer) {
    return buffer->space == SPACE_ARGUMENT ? &uses[buffer->argument] : NULL;
}

static void note_read(struct use *use, const struct statement *statement, const struct expr *load) {
    if (!use)
        return;
    use->loads++;
    use->load = load;
    use->reader = statement;
}

static void note_write(struct use *use, const struct statement *statement,
                       const struct store *store) {
    if (!use)
        return;
    use->writers++;
    use->store = store;
    use->writer = statement;
}

static void note_statement(struct context *context, struct use *uses,
                           const struct statement *statement) {
    expr_list roots = statement_exprs(context, statement);
    expr_list exprs = exprs_below(context, roots.items, roots.count);
    for (int i = 0; i < exprs.count; i++)
        if (exprs.items[i]->kind == EXPR_LOAD)
            note_read(use_of(uses, exprs.items[i]->buffer), statement, exprs.items[i]);
    buffer_list operands = tile_operands(context, statement);
    for (int i = 0; i < operands.count; i++)
        note_read(use_of(uses, operands.items[i]), statement, NULL);
    if (statement->kind == STATEMENT_MAP) {
        for (int i = 0; i < statement->map.stores.count; i++) {
            const struct store *store = &statement->map.stores.items[i];
            note_write(use_of(uses, store->buffer), statement, store);
        }
    } else if (statement->kind == STATEMENT_TRANSPOSE) {
        note_write(use_of(uses, statement->transpose.to.buffer), statement,
                   statement->transpose.completes);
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

static bool can_share(const struct use *output, const struct use *input) {
    return output->writers == 1 && output->store && !output->store->combines && input->loads == 1 &&
           input->load && computes_for(input->reader, output->writer) &&
           input->load->operands[0] == output->store->index &&
           input->load->dtype == output->store->value->dtype;
}

void find_in_place(struct schedule *schedule, const struct plan *plan) {
    struct context *context = plan->graph->context;
    int *pieces = NEW(context, int, plan->graph->outputs.count);
    for (int i = 0; i < plan->destinations.count; i++)
        pieces[plan->destinations.items[i].output]++;
    const struct storage *storages = schedule->storages.items;
    bool *used_later = NEW(context, bool, schedule->storages.count);
    for (int i = schedule->steps.count - 1; i >= 0; i--) {
        const struct step *step = &schedule->steps.items[i];
        const int *arguments = step->arguments.items;
        struct use *uses = NEW(context, struct use, step->arguments.count);
        statement_list statements = tile_statements(context, step->kernel);
        for (int j = 0; j < statements.count; j++)
            note_statement(context, uses, statements.items[j]);
        for (int out = 0; out < step->arguments.count; out++) {
            const struct storage *output = &storages[arguments[out]];
            bool is_whole = output->kind == STORAGE_OUTPUT && pieces[output->port] == 1;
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
