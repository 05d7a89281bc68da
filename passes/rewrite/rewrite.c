// Rewriting to a fixed point. Local rules run in one walk from the leaves up, which rewrites each
// replacement in its turn. Global rules match on a still graph, and their edits are made together.
#include "passes/rewrite.h"

#include "passes/rewrite/fold.h"
#include "passes/rewrite/match.h"

// Rules that end need a few firings for each value, and rules that loop soon need more.
enum {
    BASE_FUEL = 4096,
    FUEL_PER_VALUE = 16
};

struct entry {
    const struct rule *rule;
    int firings;
    int64_t last_fuel; // what was left when it last fired
};

typedef LIST(struct entry *) entry_list;

// What the walk knows of a node.
struct progress {
    struct node *result; // once no local rule applies to it
    int uses;            // an estimate, as the graph is changing
};

struct engine {
    struct usage usage;
    struct graph *graph;
    struct context *context;
    const struct rewrite_options *options;
    struct matcher matcher;
    struct entry *entries;
    entry_list local[OP_COUNT], global[OP_COUNT];
    bool any_global, counted_uses;
    int firings, folds;
    int64_t fuel, first_fuel;
    LIST(struct progress) nodes; // by id
    node_list operands;
};

static void index_rule(struct engine *engine, struct entry *entry) {
    const struct expression *root = entry->rule->left.items[0].value;
    entry_list *lists = entry->rule->global ? engine->global : engine->local;
    engine->any_global |= entry->rule->global;
    if (root->kind == EXPRESSION_CALL && !is_inline_call(root)) {
        enum op op = root->callee->kind == CALLEE_PRIMITIVE ? root->callee->op : OP_CALL;
        PUSH(engine->context, lists[op], entry);
        return;
    }
    for (int op = 0; op < OP_COUNT; op++)
        if (is_inline_call(root) || op == OP_CALL || op_table[op].op_class == CLASS_ELEMENTWISE)
            PUSH(engine->context, lists[op], entry);
}

static void burn(struct engine *engine, int64_t fuel) {
    engine->fuel -= fuel;
    if (engine->fuel >= 0)
        return;
    struct text names = {0};
    for (int i = 0; i < engine->options->rules.count; i++) {
        const struct entry *entry = &engine->entries[i];
        if (entry->firings > 0 && entry->last_fuel < engine->first_fuel / 2)
            append(engine->context, &names, "%s`%s` (%s)", names.length ? ", " : "",
                   entry->rule->name, position_text(engine->context, entry->rule->position));
    }
    abandon(engine->context, FAILURE_LIMIT, "rewriting does not end; these rules keep firing: %s",
            text_string(&names));
}

static void count_firing(struct engine *engine, struct entry *entry) {
    entry->firings++;
    entry->last_fuel = engine->fuel;
    engine->firings++;
    burn(engine, 1);
}

// The first of the rules that fires at `node`, or NULL.
static struct entry *first_match(struct engine *engine, entry_list entries, struct node *node) {
    for (int i = 0; i < entries.count; i++) {
        const struct rule *rule = entries.items[i]->rule;
        if (heads_agree(&engine->matcher, rule->left.items[0].value, node) &&
            match_rule(&engine->matcher, rule, node))
            return entries.items[i];
    }
    return NULL;
}

// ---- Local rules --------------------------------------------------------------------------------

// The pointer lasts until the next call.
static struct progress *progress_of(struct engine *engine, const struct node *node) {
    while (engine->nodes.count <= node->id)
        PUSH(engine->context, engine->nodes, (struct progress){0});
    return &engine->nodes.items[node->id];
}

static int estimate_uses(const struct usage *usage, const struct node *node) {
    struct engine *engine = (struct engine *)usage;
    engine->counted_uses = true;
    int uses = progress_of(engine, node)->uses;
    return uses ? uses : 1;
}

// `node` on its operands' results, or else what one rule makes of it.
static struct node *step(struct engine *engine, struct node *node) {
    engine->operands.count = 0;
    for (int i = 0; i < node->operand_count; i++)
        PUSH(engine->context, engine->operands, progress_of(engine, node->operands[i])->result);
    struct node *next = graph_rebuild(engine->graph, node, engine->operands.items);
    if (next == node && engine->options->fold_constants) {
        next = fold_constant(engine->graph, node);
        engine->folds += next != node;
    }
    if (!next)
        abandon(engine->context, FAILURE_INTERNAL, "a rule changed a type");
    struct entry *entry = next == node ? first_match(engine, engine->local[node->op], node) : NULL;
    if (entry) {
        count_firing(engine, entry);
        next = engine->matcher.edits.items[0].replacement;
    }
    return next;
}

static void hand_over(struct engine *engine, const struct node *node, struct node *became) {
    // Estimates compound along a chain of replacements, so they stop at more than any graph has.
    int uses = progress_of(engine, node)->uses;
    uses += progress_of(engine, became)->uses;
    progress_of(engine, became)->uses = uses < MAX_NODES ? uses : MAX_NODES;
    became->name = became->name ? became->name : node->name;
    became->place = became->place ? became->place : node->place;
}

struct visit {
    struct node *node;
    int next;            // operand
    struct node *became; // once the step has been taken
};

typedef LIST(struct visit) visit_stack;

static struct node *rewrite_value(struct engine *engine, struct node *root, visit_stack *stack) {
    PUSH(engine->context, *stack, (struct visit){root});
    while (stack->count) {
        struct visit *visit = &stack->items[stack->count - 1];
        struct node *node = visit->node;
        if (visit->became) {
            struct node *result = progress_of(engine, visit->became)->result;
            progress_of(engine, node)->result = result;
        }
        if (progress_of(engine, node)->result) {
            stack->count--;
        } else if (visit->next < node->operand_count) {
            struct node *operand = node->operands[visit->next++];
            PUSH(engine->context, *stack, (struct visit){operand});
        } else {
            struct node *became = visit->became = step(engine, node);
            if (became == node) {
                progress_of(engine, node)->result = node;
            } else {
                hand_over(engine, node, became);
                PUSH(engine->context, *stack, (struct visit){became});
            }
        }
    }
    return progress_of(engine, root)->result;
}

static void run_local_rules(struct engine *engine, node_list order) {
    struct graph *graph = engine->graph;
    engine->matcher.usage = &engine->usage;
    engine->matcher.survey = NULL;
    engine->matcher.claimed = NULL;
    engine->nodes.count = 0;
    for (int i = 0; i < order.count; i++)
        for (int j = 0; j < order.items[i]->operand_count; j++)
            progress_of(engine, order.items[i]->operands[j])->uses++;
    for (int i = 0; i < graph->outputs.count; i++)
        progress_of(engine, graph->outputs.items[i].node)->uses++;
    visit_stack stack = {0};
    for (int i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i].node = rewrite_value(engine, graph->outputs.items[i].node, &stack);
}

// ---- Global rules -------------------------------------------------------------------------------

struct found {
    struct entry *entry;
    int edits; // of this match and all before it
};

static void run_global_rules(struct engine *engine) {
    struct context *context = engine->context;
    struct matcher *matcher = &engine->matcher;
    struct survey *survey = matcher->survey = survey_graph(engine->graph);
    bool *claimed = NEW(context, bool, survey->known);
    matcher->usage = &survey->usage;
    matcher->claimed = claimed;
    edit_list edits = {0};
    LIST(struct found) matches = {0};
    for (int i = 0; i < survey->order.count; i++) {
        struct node *node = survey->order.items[i];
        struct entry *entry =
            claimed[node->id] ? NULL : first_match(engine, engine->global[node->op], node);
        for (int j = 0; entry && j < matcher->edits.count; j++) {
            claimed[matcher->edits.items[j].value->id] = true;
            PUSH(context, edits, matcher->edits.items[j]);
        }
        if (entry)
            PUSH(context, matches, (struct found){entry, edits.count});
    }
    // No match makes a cycle alone, but several may. Those left out are judged again next time.
    while (matches.count > 0 &&
           !apply_edits(survey, edits.items, matches.items[matches.count - 1].edits))
        matches.count /= 2;
    for (int i = 0; i < matches.count; i++)
        count_firing(engine, matches.items[i].entry);
}

static void run_rounds(struct engine *engine) {
    node_list order = graph_order(engine->context, engine->graph);
    engine->fuel = engine->first_fuel = BASE_FUEL + (int64_t)FUEL_PER_VALUE * order.count;
    for (;;) {
        int before = engine->firings + engine->folds;
        engine->counted_uses = false;
        run_local_rules(engine, order);
        bool settled = !engine->counted_uses || engine->firings + engine->folds == before;
        before = engine->firings;
        if (engine->any_global)
            run_global_rules(engine);
        if (settled && engine->firings == before)
            return;
        order = graph_order(engine->context, engine->graph);
        burn(engine, 1 + order.count / FUEL_PER_VALUE);
    }
}

struct rewrite_counts apply_rules(struct graph *graph, const struct rewrite_options *options) {
    struct context *context = graph->context;
    struct rewrite_counts counts = {NEW(context, int, options->rules.count)};
    if (options->rules.count == 0 && !options->fold_constants)
        return counts;
    struct engine engine = {
        .usage = {.count = estimate_uses},
        .graph = graph,
        .context = context,
        .options = options,
        .matcher = {.graph = graph, .expand = options->expand},
        .entries = NEW(context, struct entry, options->rules.count),
    };
    for (int i = 0; i < options->rules.count; i++) {
        engine.entries[i].rule = options->rules.items[i];
        index_rule(&engine, &engine.entries[i]);
    }
    run_rounds(&engine);
    for (int i = 0; i < options->rules.count; i++)
        counts.firings[i] = engine.entries[i].firings;
    counts.folds = engine.folds;
    return counts;
}
