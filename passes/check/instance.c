// Building what a pattern matches. Variables are guessed from where they stand, and a guess that
// does not fit is simply thrown away with its instance.
#include "passes/check/instance.h"

#include "passes/check/guess.h"

#include <string.h>

enum {
    MAX_PATTERN_DEPTH = 400
};

static uint64_t next_bits(struct instance *instance) {
    uint64_t bits = instance->random += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

int instance_choose(struct instance *instance, int count) {
    return count > 1 ? (int)(next_bits(instance) % (uint64_t)count) : 0;
}

double instance_uniform(struct instance *instance) {
    return (double)(next_bits(instance) >> 11) * 0x1p-53;
}

// Different extents catch mixed-up axes, and equal ones let a wrong rule get past its type check.
static void choose_extents(struct instance *instance) {
    enum {
        DIFFERENT,
        EQUAL,
        WITH_ONE,
        WITH_ZERO,
        SYMBOLIC
    };
    static const int kinds[] = {DIFFERENT, DIFFERENT, DIFFERENT, DIFFERENT, EQUAL,
                                EQUAL,     WITH_ONE,  WITH_ONE,  WITH_ZERO, SYMBOLIC};
    int kind = kinds[instance_choose(instance, COUNT_OF(kinds))];
    int rotation = instance_choose(instance, INSTANCE_EXTENTS), odd = instance_choose(instance, 3);
    for (int i = 0; i < INSTANCE_EXTENTS; i++) {
        int64_t extent = 2 + (kind == EQUAL ? rotation % 2 : (i + rotation) % INSTANCE_EXTENTS);
        if (i == odd && (kind == WITH_ONE || kind == WITH_ZERO))
            extent = kind == WITH_ONE;
        instance->extents[i] = dim_constant(instance->context, extent);
        if (kind == SYMBOLIC) {
            const char *name = formatted(instance->context, "N%d", i);
            instance->extents[i] = graph_symbol(instance->graph, name);
            instance->symbols[i] = 1 + instance_choose(instance, 4);
        }
    }
}

void instance_start(struct instance *instance, struct context *context,
                    const struct library *library, uint64_t seed, enum dtype dtype) {
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4};
    *instance = (struct instance){.context = context, .random = seed};
    instance->graph = graph_create(context, library);
    instance->scope = (struct scope){.graph = instance->graph, .data = instance, .verbatim = true};
    choose_extents(instance);
    instance->usual.dtype = dtype == DTYPE_COUNT ? guess_dtype(instance) : dtype;
    instance->usual.shape.rank = ranks[instance_choose(instance, COUNT_OF(ranks))];
    for (int axis = 0; axis < instance->usual.shape.rank; axis++)
        instance->usual.shape.extents[axis] = instance->extents[axis];
}

// ---- Samples ------------------------------------------------------------------------------------

static bool resolve_as_extent(struct scope *scope, const char *name, struct value *value) {
    struct instance *instance = scope->data;
    *value = value_dim(instance->extents[instance->free_extents++ % INSTANCE_EXTENTS]);
    scope_bind(scope, name, *value);
    return true;
}

// A sample's free names stay in a scope of their own, where they cannot hide a variable.
static void apply_sample(struct instance *instance, const struct sample *sample) {
    struct scope scope = {.graph = instance->graph, .resolve = resolve_as_extent, .data = instance};
    for (int i = 0; i < sample->items.count && !failed(instance->context); i++) {
        const struct sample_item *item = &sample->items.items[i];
        struct value value = item->type
                                 ? value_tensor(scope_add_input(&scope, item->name, item->type))
                                 : scope_evaluate(&scope, item->value);
        scope_bind(&scope, item->name, value);
        scope_bind(&instance->scope, item->name, value);
    }
}

// Some instances do without, since an author's samples are the cases that the author thought of.
static void apply_some_sample(struct instance *instance, sample_list samples) {
    if (samples.count > 0 && instance_choose(instance, 3) > 0)
        apply_sample(instance, &samples.items[instance_choose(instance, samples.count)]);
}

// ---- Patterns -----------------------------------------------------------------------------------

static struct value build_pattern(struct instance *instance, const struct expression *pattern,
                                  struct tensor_type wanted, int depth);

static bool is_bound(const struct instance *instance, const char *name) {
    return scope_find(&instance->scope, name) != NULL;
}

// The pattern that a later line of the rule gives for a variable, or NULL.
static const struct expression *structure_of(const struct instance *instance, const char *name) {
    for (int i = 0; instance->left && i < instance->left->count; i++) {
        const struct syntax_statement *statement = &instance->left->items[i];
        if (statement->kind == SYNTAX_MATCH && !statement->root &&
            strcmp(statement->names.items[0], name) == 0)
            return statement->value;
    }
    return NULL;
}

static bool is_free(const struct instance *instance, const struct expression *pattern) {
    return pattern->kind == EXPRESSION_NAME && !is_bound(instance, pattern->name) &&
           !structure_of(instance, pattern->name);
}

// Arguments are chosen in order of how little freedom they leave.
enum priority {
    PRIORITY_GIVEN,
    PRIORITY_PATTERN,
    PRIORITY_FREE_TENSOR,
    PRIORITY_FREE_ATTRIBUTE,
    PRIORITY_COMPUTED, // perhaps from any of the others
    PRIORITY_COUNT,
};

static enum priority priority_of(const struct instance *instance, const struct expression *argument,
                                 const struct parameter *parameter) {
    if (is_free(instance, argument))
        return takes_tensor(parameter) ? PRIORITY_FREE_TENSOR : PRIORITY_FREE_ATTRIBUTE;
    switch (argument->kind) {
    case EXPRESSION_CALL:
        return argument->callee->kind == CALLEE_FUNCTION ? PRIORITY_COMPUTED : PRIORITY_PATTERN;
    case EXPRESSION_NAME:
        return is_bound(instance, argument->name) ? PRIORITY_GIVEN : PRIORITY_PATTERN;
    case EXPRESSION_LIST:
    case EXPRESSION_REGION:
        return PRIORITY_PATTERN;
    default:
        return PRIORITY_GIVEN;
    }
}

static void bind_arguments(struct instance *instance, const struct expression *call,
                           struct tensor_type wanted, int depth) {
    int count = call->items.count;
    struct site site = {call->callee, NEW(instance->context, struct value, count), wanted};
    bool *done = NEW(instance->context, bool, count);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        for (int i = 0; i < count && !failed(instance->context); i++) {
            const struct expression *argument = call->items.items[i];
            if (!argument || done[i] ||
                priority_of(instance, argument, &call->callee->parameters[i]) > priority)
                continue;
            done[i] = true;
            if (is_free(instance, argument))
                scope_bind(&instance->scope, argument->name,
                           guess_argument(instance, &site, i, argument->name));
            site.arguments[i] =
                build_pattern(instance, argument, type_for_argument(instance, &site, i), depth + 1);
        }
    }
}

static void bind_region(struct instance *instance, const struct expression *region) {
    static const char *const bodies[][3] = {
        {"neg", "abs", "exp"}, {"sub", "mul", "max"}, {"fma", "fma", "select"}};
    int count = region->items.count;
    if (count < 1 || count > COUNT_OF(bodies) || is_bound(instance, region->name))
        return;
    const char *body = bodies[count - 1][instance_choose(instance, 3)];
    scope_bind(&instance->scope, region->name,
               value_text(formatted(instance->context, BUILTIN_PREFIX "%s", body)));
}

static void bind_items(struct instance *instance, const struct expression *pattern,
                       struct tensor_type wanted, int depth) {
    for (int i = 0; i < pattern->items.count && !failed(instance->context); i++) {
        struct value item = build_pattern(instance, pattern->items.items[i], wanted, depth + 1);
        if (item.kind == VALUE_TENSOR)
            wanted = (struct tensor_type){item.node->dtype, shape_from_node(item.node)};
    }
}

static struct value build_pattern(struct instance *instance, const struct expression *pattern,
                                  struct tensor_type wanted, int depth) {
    if (depth > MAX_PATTERN_DEPTH)
        fail(instance->context, FAILURE_LIMIT, "the pattern is nested too deeply, or holds itself");
    if (failed(instance->context))
        return (struct value){0};
    if (pattern->kind == EXPRESSION_NAME && !is_bound(instance, pattern->name)) {
        const struct expression *structure = structure_of(instance, pattern->name);
        scope_bind(&instance->scope, pattern->name,
                   structure ? build_pattern(instance, structure, wanted, depth + 1)
                             : value_tensor(guess_tensor(instance, pattern->name, wanted)));
    } else if (pattern->kind == EXPRESSION_CALL && pattern->callee->kind != CALLEE_FUNCTION) {
        bind_arguments(instance, pattern, wanted, depth);
    } else if (pattern->kind == EXPRESSION_LIST || pattern->kind == EXPRESSION_REGION) {
        bind_items(instance, pattern, wanted, depth);
        if (pattern->kind == EXPRESSION_REGION)
            bind_region(instance, pattern);
    }
    return failed(instance->context) ? (struct value){0}
                                     : scope_evaluate(&instance->scope, pattern);
}

static struct node *add_root(struct instance *instance, const struct expression *pattern,
                             const char *name) {
    struct graph *graph = instance->graph;
    struct value root = build_pattern(instance, pattern, instance->usual, 0);
    if (root.kind != VALUE_TENSOR)
        return fail(instance->context, FAILURE_INVALID, "the pattern gives no tensor");
    scope_bind(&instance->scope, name, root);
    const char *port =
        name[0] == '_' ? formatted(instance->context, "result%d", graph->outputs.count) : name;
    return graph_add_output(graph, port, root.node, NULL) ? root.node : NULL;
}

bool instance_of_rule(struct instance *instance, const struct rule *rule) {
    instance->left = &rule->left;
    apply_some_sample(instance, rule->samples);
    for (int i = 0; i < rule->left.count && !failed(instance->context); i++) {
        const struct syntax_statement *statement = &rule->left.items[i];
        if (statement->kind == SYNTAX_BIND) {
            // A later pattern may need the name. If not, the rule itself will say what is wrong.
            scope_run(&instance->scope, statement, 1);
            if (instance->context->failure == FAILURE_INVALID)
                context_recover(instance->context);
        } else if (statement->kind == SYNTAX_MATCH && statement->root &&
                   (!statement->optional || instance_choose(instance, 3) > 0)) {
            add_root(instance, statement->value, statement->names.items[0]);
        }
    }
    return !failed(instance->context);
}

struct node *instance_of_gradient(struct instance *instance, const struct gradient *gradient) {
    apply_some_sample(instance, gradient->samples);
    return add_root(instance, gradient->call, gradient->result);
}
