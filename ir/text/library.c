// What a name means in a library and its parents, and linking one.
#include "ir/bytes.h"
#include "ir/suggestion.h"
#include "ir/text/functions.h"
#include "ir/text/link.h"

#include <string.h>

// Shadowing is checked between each pair.
enum {
    MAX_RULES = 1 << 14
};

const char *const accuracy_names[3] = {"exact", "reassoc", "approx"};

const char *const phase_names[PHASE_COUNT] = {
    "inline",       "raise",     "simplify", "layout", "expand",
    "canonicalize", "normalize", "recover",  "fuse",
};

struct library library_extending(const struct library *parent) {
    struct library library = {.parent = parent};
    if (parent) {
        memcpy(library.digest, parent->digest, sizeof library.digest);
        library.differentiator = parent->differentiator;
    }
    return library;
}

void library_mix(struct library *library, const void *bytes, size_t size) {
    struct digest added = digest_of((struct bytes){bytes, size});
    uint64_t both[] = {library->digest[0], library->digest[1], added.low, added.high};
    struct digest mixed = digest_of((struct bytes){(const char *)both, sizeof both});
    library->digest[0] = mixed.low;
    library->digest[1] = mixed.high;
}

static const struct callee *const function_tables[] = {list_functions, tensor_functions};

static const struct callee *function_callee(const char *name) {
    for (int i = 0; i < COUNT_OF(function_tables); i++)
        for (const struct callee *callee = function_tables[i]; callee->name; callee++)
            if (callee->name[0] == name[0] && strcmp(callee->name, name) == 0)
                return callee;
    return NULL;
}

const char *after_builtin_prefix(const char *name) {
    size_t length = strlen(BUILTIN_PREFIX);
    return strncmp(name, BUILTIN_PREFIX, length) == 0 ? name + length : NULL;
}

static const struct library *builtin_library(const struct library *library) {
    while (library && library->parent)
        library = library->parent;
    return library;
}

static const struct callee *visible_callee(const struct library *library, const char *name) {
    size_t length = strlen(name);
    for (; library; library = library->parent) {
        const struct definition *definition = table_find(&library->definition_names, name, length);
        if (definition)
            return &definition->callee;
    }
    enum op op;
    if (!op_from_name(name, length, &op))
        return function_callee(name);
    return op == OP_INPUT || op == OP_CALL ? NULL : primitive_callee(op);
}

const struct callee *builtin_callee(const struct library *library, const char *name) {
    return visible_callee(builtin_library(library), name);
}

const struct callee *library_callee(const struct library *library, const char *name) {
    const char *rest = after_builtin_prefix(name);
    return rest ? builtin_callee(library, rest) : visible_callee(library, name);
}

const struct callee *stable_callee(const struct library *library, const char *name) {
    const struct callee *callee = builtin_callee(library, name);
    return callee ? callee : library_callee(library, name);
}

const char *unknown_op_text(struct context *context, const struct library *library,
                            const char *name) {
    struct suggestion near = {name};
    for (; library; library = library->parent)
        suggest_keys(&near, &library->definition_names);
    for (enum op op = 0; op < OP_COUNT; op++)
        if (visible_callee(NULL, op_table[op].name))
            suggest(&near, op_table[op].name);
    for (int i = 0; i < COUNT_OF(function_tables); i++)
        for (const struct callee *callee = function_tables[i]; callee->name; callee++)
            suggest(&near, callee->name);
    return formatted(context, "unknown op `%s`%s; expected a primitive or a definition", name,
                     suggestion_text(context, &near));
}

const char *callee_title(struct context *context, const struct library *library,
                         const struct callee *callee) {
    const struct callee *visible = visible_callee(library, callee->name);
    if (!visible || visible == callee)
        return callee->name;
    // Older text has no way to call what is added later, but must not take it for what it knows.
    bool added = callee->kind == CALLEE_DEFINITION && !callee->definition->builtin;
    return formatted(context, "%s%s", added ? "added." : BUILTIN_PREFIX, callee->name);
}

const struct rule *library_rule(const struct library *library, const char *name) {
    const char *rest = after_builtin_prefix(name);
    if (rest) {
        library = builtin_library(library);
        name = rest;
    }
    for (; library; library = library->parent) {
        const struct rule *rule = table_find(&library->rule_names, name, strlen(name));
        if (rule)
            return rule;
    }
    return NULL;
}

void library_add_definition(struct context *context, struct library *library,
                            struct definition *definition, bool may_hide) {
    const char *name = definition->callee.name;
    definition->builtin = !library->parent && !may_hide;
    void **slot = table_slot(context, &library->definition_names, name, strlen(name));
    const struct callee *other = visible_callee(library, name);
    bool defined = other && other->kind == CALLEE_DEFINITION;
    if (after_builtin_prefix(name) || (other && !defined && definition->builtin))
        reject_at(context, FAILURE_INVALID, definition->position,
                  "`%s` is part of the language; expected a new name", name);
    if (defined && (*slot || !(may_hide || other->definition->builtin)))
        reject_at(context, FAILURE_INVALID, definition->position,
                  "`%s` is already defined, at %s; expected a new name", name,
                  position_text(context, other->definition->position));
    *slot = definition;
    PUSH(context, library->definitions, definition);
}

void library_add_rule(struct context *context, struct library *library, struct rule *rule) {
    rule->builtin = !library->parent;
    const struct rule *other = library_rule(library, rule->name);
    if (other && other->builtin == rule->builtin)
        reject_at(context, FAILURE_INVALID, rule->position, "there is already a rule `%s`, at %s",
                  rule->name, position_text(context, other->position));
    *table_slot(context, &library->rule_names, rule->name, strlen(rule->name)) = rule;
    PUSH(context, library->rules, rule);
}

struct linking {
    struct context *context;
    struct library *library;
};

static void link_library(void *data) {
    struct context *context = ((struct linking *)data)->context;
    struct library *library = ((struct linking *)data)->library;
    if (library->rules.count > MAX_RULES)
        reject_at(context, FAILURE_LIMIT, library->rules.items[MAX_RULES]->position,
                  "a file has at most %d rules", MAX_RULES);
    if (library->gradients.count > MAX_RULES)
        reject_at(context, FAILURE_LIMIT, library->gradients.items[MAX_RULES]->position,
                  "a file has at most %d gradients", MAX_RULES);
    for (int i = 0; i < library->definitions.count; i++)
        link_definition(context, library, library->definitions.items[i]);
    for (int i = 0; i < library->gradients.count; i++)
        link_gradient(context, library, library->gradients.items[i]);
    for (int i = 0; i < library->rules.count; i++)
        link_rule(context, library, library->rules.items[i]);
    reject_shadowed(context, library);
}

bool library_link(struct context *context, struct library *library) {
    return guard_place(context, link_library, &(struct linking){context, library});
}
