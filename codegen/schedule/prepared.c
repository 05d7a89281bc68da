#include "codegen/schedule/prepared.h"

static void note_read(bool *is_read, const struct buffer *buffer) {
    if (buffer && buffer->space == SPACE_ARGUMENT)
        is_read[buffer->argument] = true;
}

static const bool *arguments_read(struct context *context, const struct step *step) {
    bool *is_read = NEW(context, bool, step->arguments.count);
    statement_list statements = tile_statements(context, step->kernel);
    expr_list roots = {0};
    for (int i = 0; i < statements.count; i++) {
        expr_list own = statement_exprs(context, statements.items[i]);
        for (int j = 0; j < own.count; j++)
            PUSH(context, roots, own.items[j]);
        buffer_list operands = tile_operands(context, statements.items[i]);
        for (int j = 0; j < operands.count; j++)
            note_read(is_read, operands.items[j]);
    }
    expr_list exprs = exprs_below(context, roots.items, roots.count);
    for (int i = 0; i < exprs.count; i++)
        note_read(is_read, exprs.items[i]->buffer);
    return is_read;
}

// By storage: whether it holds a member of a preparing kernel.
static const bool *find_hoisted(const struct memory *memory) {
    const struct plan *plan = memory->plan;
    bool *is_hoisted = NEW(plan->graph->context, bool, memory->schedule->storages.count);
    for (int id = 0; id < plan->graph->node_count; id++)
        if (plan->stored_by[id] && plan->stored_by[id]->prepares && memory->layouts[id].count)
            is_hoisted[memory->layouts[id].items->storage] = true;
    return is_hoisted;
}

// A schedule lowers an operand to look at it, so a step may name a value whose packed copy is all
// that it reads. An empty constant takes that one's place.
static void forget_unread(struct memory *memory, struct step *step, const bool *is_hoisted) {
    struct context *context = memory->plan->graph->context;
    const bool *is_read = NULL;
    for (int i = 0; i < step->arguments.count; i++) {
        if (!is_hoisted[step->arguments.items[i]])
            continue;
        is_read = is_read ? is_read : arguments_read(context, step);
        struct storage empty = {STORAGE_CONSTANT, .bytes = dim_constant(context, 0), .data = ""};
        if (!is_read[i])
            step->arguments.items[i] = add_storage(memory, empty);
    }
}

void demote_unread_storages(struct memory *memory) {
    struct schedule *schedule = memory->schedule;
    const bool *is_hoisted = find_hoisted(memory);
    for (int s = 0; s < schedule->steps.count; s++)
        if (!schedule->steps.items[s].prepares)
            forget_unread(memory, &schedule->steps.items[s], is_hoisted);
    bool *is_needed = NEW(memory->plan->graph->context, bool, schedule->storages.count);
    for (int s = 0; s < schedule->steps.count; s++) {
        const struct step *step = &schedule->steps.items[s];
        for (int i = 0; !step->prepares && i < step->arguments.count; i++)
            is_needed[step->arguments.items[i]] = true;
    }
    for (int i = 0; i < schedule->storages.count; i++)
        if (schedule->storages.items[i].kind == STORAGE_PREPARED && !is_needed[i])
            schedule->storages.items[i].kind = STORAGE_TEMPORARY;
}
