#include "passes/rule_set.h"

#include "ir/heap.h"
#include "passes/autodiff.h"
#include "passes/embedded.h"

#include <stdatomic.h>
#include <string.h>

struct rule_set {
    struct library library;
    struct context context; // holds all that the set adds to its parent
    const struct rule_set *parent;
    const struct host_pass *pass; // or NULL
    atomic_long references;
};

// Threads that come first at the same time each read the rules, and one set is kept. That needs no
// lock for a fork to inherit, and lets a later call try again after a lack of memory.
static _Atomic(struct rule_set *) builtin;

static void destroy(struct rule_set *set) {
    context_release(&set->context);
    heap_free(set);
}

struct addition {
    struct rule_set *set;
    const char *text, *name;
    size_t size; // of the text, or of the pass's data
    const struct host_pass *pass;
};

// A new set, which `work` fills in within the set's own context.
static struct rule_set *extend(struct context *context, const struct rule_set *parent,
                               void (*work)(void *data), struct addition addition) {
    struct rule_set *set = addition.set = heap_allocate(sizeof *set);
    if (!set)
        return fail(context, FAILURE_MEMORY, "out of memory for a set of rules");
    *set = (struct rule_set){.parent = parent, .references = 1};
    if (parent)
        set->library = library_extending(&parent->library);
    if (!context_guard(&set->context, work, &addition)) {
        fail(context, set->context.failure, "%s", set->context.message);
        destroy(set);
        return NULL;
    }
    rule_set_retain(parent);
    return set;
}

static void add_embedded(void *data) {
    struct rule_set *set = ((struct addition *)data)->set;
    static const struct differentiator differentiator = {
        build_gradients, build_gradients_after_rules, build_shares_after_rules};
    set->library.differentiator = &differentiator;
    for (const struct embedded_file *file = embedded_rules; file->name; file++)
        library_parse(&set->context, &set->library, file->text, file->size,
                      formatted(&set->context, "built-in %s", file->name));
    library_link(&set->context, &set->library);
}

const struct rule_set *rule_set_builtin(struct context *context) {
    struct rule_set *kept = atomic_load(&builtin);
    if (kept)
        return kept;
    struct rule_set *set = extend(context, NULL, add_embedded, (struct addition){0});
    if (!set || atomic_compare_exchange_strong(&builtin, &kept, set))
        return set;
    destroy(set);
    return kept;
}

static void add_text(void *data) {
    const struct addition *addition = data;
    struct rule_set *set = addition->set;
    struct context *context = &set->context;
    if (!library_parse(context, &set->library, addition->text, addition->size, addition->name))
        return;
    for (int i = 0; i < set->library.rules.count; i++) {
        const struct rule *rule = set->library.rules.items[i];
        if (rule_set_has_added(set->parent, rule->name))
            fail(context, FAILURE_INVALID,
                 "%s: `%s` already names a rule or pass; expected a new name",
                 position_text(context, rule->position), rule->name);
    }
    library_link(context, &set->library);
}

const struct rule_set *rule_set_parse(struct context *context, const struct rule_set *parent,
                                      const char *text, size_t size, const char *name) {
    return extend(context, parent, add_text,
                  (struct addition){.text = text, .size = size, .name = name ? name : "rules"});
}

static void add_pass(void *data) {
    const struct addition *addition = data;
    struct rule_set *set = addition->set;
    struct context *context = &set->context;
    struct host_pass *pass = duplicate(context, addition->pass, sizeof *pass);
    if (!*pass->name || strpbrk(pass->name, ", @"))
        abandon(context, FAILURE_INVALID,
                "`%s` cannot name a pass; expected a word with no space, comma or @", pass->name);
    if (after_builtin_prefix(pass->name) || rule_set_has_added(set->parent, pass->name))
        abandon(context, FAILURE_INVALID, "there is already a pass or rule `%s`", pass->name);
    pass->name = formatted(context, "%s", pass->name);
    pass->version = formatted(context, "%s", pass->version ? pass->version : "");
    pass->data = duplicate(context, pass->data, addition->size);
    const char *identity =
        formatted(context, "pass %s %s %s", pass->name, phase_names[pass->after], pass->version);
    library_mix(&set->library, identity, strlen(identity));
    set->pass = pass;
}

const struct rule_set *rule_set_add_pass(struct context *context, const struct rule_set *parent,
                                         const struct host_pass *pass, size_t data_size) {
    return extend(context, parent, add_pass, (struct addition){.pass = pass, .size = data_size});
}

const struct rule_set *rule_set_retain(const struct rule_set *set) {
    if (set && set->parent)
        atomic_fetch_add(&((struct rule_set *)set)->references, 1);
    return set;
}

void rule_set_release(const struct rule_set *set) {
    while (set && set->parent && atomic_fetch_sub(&((struct rule_set *)set)->references, 1) == 1) {
        const struct rule_set *parent = set->parent;
        destroy((struct rule_set *)set);
        set = parent;
    }
}

const struct library *rule_set_library(const struct rule_set *set) {
    return set ? &set->library : NULL;
}

const struct rule_set *rule_set_of(const struct library *library) {
    _Static_assert(offsetof(struct rule_set, library) == 0, "a set starts with its library");
    return (const struct rule_set *)library;
}

bool rule_set_has_added(const struct rule_set *set, const char *name) {
    for (; set && set->parent; set = set->parent)
        if (table_find(&set->library.rule_names, name, strlen(name)) ||
            (set->pass && strcmp(set->pass->name, name) == 0))
            return true;
    return false;
}

const char *builtin_title(const struct graph *graph, const char *name) {
    bool hidden = rule_set_has_added(rule_set_of(graph->library), name);
    return hidden ? formatted(graph->context, BUILTIN_PREFIX "%s", name) : name;
}

const char *rule_title(const struct graph *graph, const struct rule *rule) {
    return rule->builtin ? builtin_title(graph, rule->name) : rule->name;
}

host_pass_list rule_set_passes(struct context *context, const struct rule_set *set) {
    int count = 0;
    for (const struct rule_set *at = set; at; at = at->parent)
        count += at->pass != NULL;
    host_pass_list passes = {NEW(context, const struct host_pass *, count), count, count};
    for (; set; set = set->parent)
        if (set->pass)
            passes.items[--count] = set->pass;
    return passes;
}
