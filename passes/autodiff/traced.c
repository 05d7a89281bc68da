// Choosing what to save for a framework that has traced both passes by itself. Each of its values
// is saved or repeated whole, but for the row statistics inside one, such as a softmax's maximum
// and sum, which become values of their own.
#include "passes/autodiff/joint.h"

#include "ir/text.h"

struct traced {
    struct joint_value value; // first, so that either can be had from the other
    int number;               // the framework's, or past those for a statistic
    int own_operand_count;    // the operands that the framework knows of come first
    struct traced *twin;      // an earlier value that stands for this one
    bool has_row_sums;
};

struct trace {
    struct joint joint;
    struct context *context;
    struct traced *listed;
    int count, next_number;
    struct table numbered; // from a node and its operands to the first such value
    // By id.
    struct traced **first, **statistics;
    bool *is_row_sums;
    int *visits, visit;
};

static struct traced *traced_of(struct joint_value *value) {
    return (struct traced *)value;
}

// ---- Bodies -------------------------------------------------------------------------------------

static void begin_visit(struct trace *trace, joint_list operands) {
    trace->visit++;
    for (int i = 0; i < operands.count; i++)
        trace->visits[operands.items[i]->node->id] = trace->visit;
}

// What `root` needs that this visit has not met, operands first. With an `owner`, a value that is
// met on the way becomes its operand: a statistic, or whatever the new row sums are made of.
static node_list collect(struct trace *trace, struct node *root, struct traced *owner) {
    struct step {
        struct node *node;
        int next;
        bool in_row_sums;
    };
    LIST(struct step) stack = {0};
    node_list body = {0};
    struct node top = {.operands = &root, .operand_count = 1};
    PUSH(trace->context, stack, (struct step){&top});
    while (stack.count) {
        struct step *step = &stack.items[stack.count - 1];
        if (step->next == step->node->operand_count) {
            if (--stack.count)
                PUSH(trace->context, body, step->node);
            continue;
        }
        struct node *node = step->node->operands[step->next++];
        if (trace->visits[node->id] == trace->visit)
            continue;
        trace->visits[node->id] = trace->visit;
        struct traced *met =
            step->in_row_sums ? trace->first[node->id] : trace->statistics[node->id];
        bool in_row_sums = step->in_row_sums || trace->is_row_sums[node->id];
        if (owner)
            owner->has_row_sums |= in_row_sums;
        if (owner && met)
            PUSH(trace->context, owner->value.operands, &met->value);
        else
            PUSH(trace->context, stack, (struct step){node, 0, in_row_sums});
    }
    return body;
}

static void find_body(struct trace *trace, struct traced *traced) {
    begin_visit(trace, traced->value.operands);
    traced->value.body = collect(trace, traced->value.node, traced);
}

// ---- Row statistics -----------------------------------------------------------------------------

static bool has_rows_of(const struct node *statistic, const struct node *whole) {
    bool fits = statistic->rank == whole->rank && !same_shape(statistic, whole);
    for (int axis = 0; fits && axis < whole->rank; axis++)
        fits =
            dim_equals(statistic->shape[axis], 1) || statistic->shape[axis] == whole->shape[axis];
    return fits;
}

// The first value of a body that is made of a reduction and then spread over its rows, or NULL.
static struct node *find_statistic(struct trace *trace, const struct joint_value *value) {
    int reduced = ++trace->visit;
    for (int i = 0; i < value->body.count; i++) {
        const struct node *node = value->body.items[i];
        bool is_reduced = node->op == OP_REDUCE;
        for (int j = 0; j < node->operand_count; j++)
            is_reduced |= trace->visits[node->operands[j]->id] == reduced;
        if (!is_reduced)
            continue;
        if (node->op == OP_BROADCAST && same_shape(node, value->node))
            return has_rows_of(node->operands[0], node) ? node->operands[0] : NULL;
        trace->visits[node->id] = reduced;
    }
    return NULL;
}

static void add_statistic(struct trace *trace, const struct traced *owner, struct node *node) {
    struct traced *statistic = NEW(trace->context, struct traced, 1);
    statistic->value.node = node;
    statistic->value.traits = owner->value.traits & JOINT_CHECKPOINTED;
    statistic->number = trace->next_number++;
    statistic->own_operand_count = owner->own_operand_count;
    for (int i = 0; i < owner->own_operand_count; i++)
        PUSH(trace->context, statistic->value.operands, owner->value.operands.items[i]);
    find_body(trace, statistic);
    add_joint_value(&trace->joint, &statistic->value);
    trace->statistics[node->id] = statistic;
}

// ---- Reading the trace --------------------------------------------------------------------------

// The backward pass may spell again what the forward pass has. No two results may become one, and
// nothing of the forward pass may move into a checkpoint or out of one.
static struct traced *find_twin(struct trace *trace, struct traced *traced) {
    const struct joint_value *value = &traced->value;
    if (has_trait(value, JOINT_RESULT | JOINT_GRADIENT))
        return NULL;
    int length = value->operands.count + 2, *key = NEW(trace->context, int, length);
    key[0] = value->node->id;
    key[1] = has_trait(value, JOINT_VIEW);
    for (int i = 0; i < value->operands.count; i++)
        key[i + 2] = value->operands.items[i]->position;
    void **slot = table_slot(trace->context, &trace->numbered, key, (size_t)length * sizeof *key);
    struct traced *twin = *slot;
    if (!twin) {
        *slot = traced;
        return NULL;
    }
    bool is_fenced = (value->traits | twin->value.traits) & (JOINT_CHECKPOINTED | JOINT_BOUNDARY);
    return !is_fenced || has_trait(value, JOINT_BACKWARD) ? twin : NULL;
}

static bool reads_only_operands(const struct joint_value *value) {
    for (int i = 0; i < value->body.count; i++)
        if (value->body.items[i]->op == OP_INPUT && value->body.items[i] != value->node)
            return false;
    return true;
}

static void add_listed(struct trace *trace, struct traced *traced) {
    struct joint_value *value = &traced->value;
    traced->own_operand_count = value->operands.count;
    traced->twin = find_twin(trace, traced);
    if (traced->twin)
        return;
    find_body(trace, traced);
    if (!reads_only_operands(value))
        abandon(trace->context, FAILURE_INVALID, "value %d depends on more than its operands",
                traced->number);
    for (struct node *node = NULL;
         !has_trait(value, JOINT_BACKWARD) && (node = find_statistic(trace, value));) {
        add_statistic(trace, traced, node);
        value->operands.count = traced->own_operand_count;
        find_body(trace, traced);
    }
    add_joint_value(&trace->joint, value);
    if (!trace->first[value->node->id])
        trace->first[value->node->id] = traced;
}

static void read_values(struct trace *trace, const unsigned *traits, const int *operands,
                        int operand_count) {
    int next = 0;
    for (int i = 0; i < trace->count; i++, next++) {
        struct traced *traced = &trace->listed[i];
        traced->number = i;
        traced->value.node = trace->joint.graph->outputs.items[i].node;
        traced->value.traits = traits[i] & ~(unsigned)(JOINT_SAVED | JOINT_COMPUTED);
        for (; next < operand_count && operands[next] != -1; next++) {
            if (operands[next] < 0 || operands[next] >= i)
                abandon(trace->context, FAILURE_INVALID,
                        "value %d has the operand %d; expected an earlier value", i,
                        operands[next]);
            struct traced *operand = &trace->listed[operands[next]];
            PUSH(trace->context, traced->value.operands,
                 operand->twin ? &operand->twin->value : &operand->value);
        }
        if (next >= operand_count)
            abandon(trace->context, FAILURE_INVALID, "the operands of value %d do not end in -1",
                    i);
        add_listed(trace, traced);
    }
}

// ---- The changes --------------------------------------------------------------------------------

static bool is_statistic(const struct trace *trace, struct joint_value *value) {
    return traced_of(value)->number >= trace->count;
}

// Adds the saved statistics that computing `value` reads, if it does so by way of others too.
static void add_saved_statistics(struct trace *trace, const struct joint_value *value,
                                 joint_list *found) {
    for (int i = 0; i < value->operands.count; i++) {
        struct joint_value *operand = value->operands.items[i];
        if (!is_statistic(trace, operand) || trace->visits[operand->node->id] == trace->visit)
            continue;
        trace->visits[operand->node->id] = trace->visit;
        if (has_trait(operand, JOINT_SAVED))
            PUSH(trace->context, *found, operand);
        else
            add_saved_statistics(trace, operand, found);
    }
}

// The statements that compute a value from `given` and the framework's values.
static const char *spell(struct trace *trace, const struct traced *traced, joint_list given,
                         const char **names) {
    struct context *context = trace->context;
    const struct joint_value *value = &traced->value;
    for (int i = 0; i < value->operands.count; i++)
        if (!is_statistic(trace, value->operands.items[i]))
            PUSH(context, given, value->operands.items[i]);
    for (int i = 0; i < given.count; i++)
        names[given.items[i]->node->id] =
            formatted(context, "$%d", traced_of(given.items[i])->number);
    begin_visit(trace, given);
    node_list body = collect(trace, value->node, NULL);
    if (body.count == 0)
        return formatted(context, "$%d: %s = %s", traced->number,
                         type_text(context, trace->joint.graph, value->node),
                         names[value->node->id]);
    for (int i = 0; i < body.count; i++)
        names[body.items[i]->id] = formatted(context, "$%d_%d", traced->number, i);
    names[value->node->id] = formatted(context, "$%d", traced->number);
    return text_print_statements(context, trace->joint.graph, body, names);
}

static const char *spell_changes(struct trace *trace) {
    struct context *context = trace->context;
    const char **names = NEW(context, const char *, trace->joint.graph->node_count);
    struct text text = {0};
    for (int i = 0; i < trace->count; i++)
        if (trace->listed[i].twin)
            append(context, &text, "$%d = $%d\n", i, trace->listed[i].twin->number);
    for (int i = 0; i < trace->joint.values.count; i++) {
        struct joint_value *value = trace->joint.values.items[i];
        joint_list saved = {0};
        bool changes = has_trait(value, JOINT_SAVED);
        if (!is_statistic(trace, value)) {
            trace->visit++;
            add_saved_statistics(trace, value, &saved);
            changes =
                has_trait(value, JOINT_COMPUTED) && (saved.count || traced_of(value)->has_row_sums);
        }
        if (changes)
            append(context, &text, "%s\n", spell(trace, traced_of(value), saved, names));
    }
    return text_string(&text);
}

// Gives the new row sums.
static node_list expand_and_shorten(struct graph *graph, const unsigned *traits) {
    node_list roots = {0};
    if (!expand_calls(graph))
        return roots;
    for (int i = 0; i < graph->outputs.count; i++)
        if (!(traits[i] & (JOINT_BACKWARD | JOINT_INCOMING)))
            PUSH(graph->context, roots, graph->outputs.items[i].node);
    return shorten_row_sums(graph, nodes_below(graph->context, graph, roots.items, roots.count));
}

const char *partition_trace(struct graph *graph, unsigned *traits, const int *operands,
                            int operand_count, const int64_t *symbols) {
    struct context *context = graph->context;
    node_list row_sums = expand_and_shorten(graph, traits);
    if (failed(context))
        return NULL;
    struct trace trace = {
        .joint = {.graph = graph, .symbols = symbols},
        .context = context,
        .listed = NEW(context, struct traced, graph->outputs.count),
        .count = graph->outputs.count,
        .next_number = graph->outputs.count,
        .first = NEW(context, struct traced *, graph->node_count),
        .statistics = NEW(context, struct traced *, graph->node_count),
        .is_row_sums = NEW(context, bool, graph->node_count),
        .visits = NEW(context, int, graph->node_count),
    };
    for (int i = 0; i < row_sums.count; i++)
        trace.is_row_sums[row_sums.items[i]->id] = true;
    read_values(&trace, traits, operands, operand_count);
    choose_saved_values(&trace.joint);
    for (int i = 0; i < trace.count; i++)
        traits[i] = trace.listed[i].value.traits;
    const char *changes = spell_changes(&trace);
    return failed(context) ? NULL : changes;
}
