#include "passes/substitute.h"

#include "passes/query.h"

static int surveyed_uses(const struct usage *usage, const struct node *node) {
    const struct survey *survey = (const struct survey *)usage;
    return node->id < survey->known ? survey->uses[node->id] : 0;
}

static node_list surveyed_users(const struct usage *usage, const struct node *node) {
    const struct survey *survey = (const struct survey *)usage;
    return node->id < survey->known ? survey->users[node->id] : (node_list){0};
}

struct survey *survey_graph(struct graph *graph) {
    struct context *context = graph->context;
    struct survey *survey = NEW(context, struct survey, 1);
    survey->usage = (struct usage){surveyed_uses, surveyed_users};
    survey->graph = graph;
    survey->order = graph_order(context, graph);
    survey->known = graph->node_count;
    survey->places = NEW(context, int, survey->known);
    survey->uses = NEW(context, int, survey->known);
    survey->stamps = NEW(context, int, survey->known);
    survey->users = graph_users(context, graph, survey->order);
    for (int i = 0; i < survey->order.count; i++) {
        int id = survey->order.items[i]->id;
        survey->places[id] = i + 1;
        survey->uses[id] = survey->users[id].count;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        PUSH(context, survey->outputs, graph->outputs.items[i].node);
        survey->uses[graph->outputs.items[i].node->id]++;
    }
    return survey;
}

// A step of a walk that has an explicit stack.
struct visit {
    struct node *node;
    int next;
};

typedef LIST(struct visit) visit_stack;

static void **slot_of(struct context *context, struct table *table, const struct node *node) {
    return table_slot(context, table, &node->id, sizeof node->id);
}

struct edit plan_edit(struct survey *survey, struct node *value, struct node *replacement,
                      node_list originals) {
    struct context *context = survey->graph->context;
    struct edit edit = {.value = value, .replacement = replacement};
    struct table seen = {0};
    visit_stack stack = {0};
    struct node top = {.operands = &replacement, .operand_count = 1};
    PUSH(context, stack, (struct visit){&top, 0});
    while (stack.count) {
        struct visit *visit = &stack.items[stack.count - 1];
        if (visit->next == visit->node->operand_count) {
            if (--stack.count)
                PUSH(context, edit.inside, visit->node);
            continue;
        }
        struct node *operand = visit->node->operands[visit->next++];
        void **slot = slot_of(context, &seen, operand);
        if (*slot)
            continue;
        *slot = operand;
        if (operand == value || !is_live(survey, operand) || index_in(originals, operand) >= 0)
            PUSH(context, stack, (struct visit){operand, 0});
        else
            PUSH(context, edit.boundary, operand);
    }
    return edit;
}

// What a live node is built from once `edit`, which may be NULL, is made.
static node_list sources_of(const struct node *node, const struct edit *edit) {
    return edit ? edit->boundary : (node_list){(struct node **)node->operands, node->operand_count};
}

static bool depends_on_itself(struct survey *survey, const struct edit *edits, int count,
                              const struct edit *start) {
    // Nothing that comes before all the edited values can depend on one.
    int first_id = INT32_MAX, first_place = INT32_MAX;
    for (int i = 0; i < count; i++) {
        int id = edits[i].value->id;
        first_id = id < first_id ? id : first_id;
        first_place = survey->places[id] < first_place ? survey->places[id] : first_place;
    }
    node_list pending = {0};
    PUSH(survey->graph->context, pending, start->value);
    survey->stamp++;
    while (pending.count) {
        const struct node *node = pending.items[--pending.count];
        const struct edit *edit = NULL;
        for (int i = 0; i < count; i++)
            edit = edits[i].value == node ? &edits[i] : edit;
        node_list sources = sources_of(node, edit);
        for (int i = 0; i < sources.count; i++) {
            int id = sources.items[i]->id;
            if (sources.items[i] == start->value)
                return true;
            if (id >= first_id && survey->places[id] >= first_place &&
                survey->stamps[id] != survey->stamp) {
                survey->stamps[id] = survey->stamp;
                PUSH(survey->graph->context, pending, sources.items[i]);
            }
        }
    }
    return false;
}

bool edits_make_cycle(struct survey *survey, const struct edit *edits, int count) {
    for (int i = 0; i < count; i++)
        if (depends_on_itself(survey, edits, count, &edits[i]))
            return true;
    return false;
}

struct substitution {
    struct graph *graph;
    const struct edit **edit_of; // by id, as are the next two
    struct node **images;
    bool *entered;
    node_list operands;
};

// `own` has the images of a replacement's own nodes.
static struct node *rebuild(struct substitution *work, const struct node *node,
                            const struct table *own) {
    work->operands.count = 0;
    for (int i = 0; i < node->operand_count; i++) {
        int id = node->operands[i]->id;
        struct node *image = table_find(own, &id, sizeof id);
        PUSH(work->graph->context, work->operands, image ? image : work->images[id]);
    }
    struct node *image = graph_rebuild(work->graph, node, work->operands.items);
    if (!image)
        abandon(work->graph->context, FAILURE_INTERNAL, "a replacement changed a type");
    return image;
}

static struct node *image_of(struct substitution *work, const struct node *node) {
    struct context *context = work->graph->context;
    const struct edit *edit = work->edit_of[node->id];
    struct table own = {0};
    if (!edit)
        return rebuild(work, node, &own);
    struct node *image = edit->inside.count ? NULL : work->images[edit->replacement->id];
    for (int i = 0; i < edit->inside.count; i++) {
        image = rebuild(work, edit->inside.items[i], &own);
        *slot_of(context, &own, edit->inside.items[i]) = image;
    }
    if (image && !image->name)
        image->name = node->name;
    return image;
}

// False on a cycle.
static bool resolve(struct substitution *work, struct node *root, visit_stack *stack) {
    struct context *context = work->graph->context;
    if (!work->images[root->id])
        PUSH(context, *stack, (struct visit){root, 0});
    while (stack->count) {
        struct visit *visit = &stack->items[stack->count - 1];
        int id = visit->node->id;
        work->entered[id] = true;
        node_list sources = sources_of(visit->node, work->edit_of[id]);
        if (visit->next == sources.count) {
            work->images[id] = image_of(work, visit->node);
            stack->count--;
            continue;
        }
        struct node *source = sources.items[visit->next++];
        if (work->images[source->id])
            continue;
        if (work->entered[source->id])
            return false;
        PUSH(context, *stack, (struct visit){source, 0});
    }
    return true;
}

struct node *const *apply_edits(struct survey *survey, const struct edit *edits, int count) {
    struct graph *graph = survey->graph;
    struct context *context = graph->context;
    struct substitution work = {graph, NEW(context, const struct edit *, survey->known),
                                NEW(context, struct node *, survey->known),
                                NEW(context, bool, survey->known)};
    for (int i = 0; i < count; i++)
        work.edit_of[edits[i].value->id] = &edits[i];
    visit_stack stack = {0};
    for (int i = 0; i < survey->outputs.count; i++)
        if (!resolve(&work, survey->outputs.items[i], &stack))
            return NULL;
    for (int i = 0; i < survey->outputs.count; i++)
        graph->outputs.items[i].node = work.images[survey->outputs.items[i]->id];
    return work.images;
}
