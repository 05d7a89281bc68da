// The handle for rules: text, passes in C, and plugins.
#include "capi/file.h"
#include "capi/graph.h"
#include "capi/status.h"
#include "ir/heap.h"

#include <dlfcn.h>
#include <string.h>

const struct rule_set *rules_of(struct context *context, const jit_rules *rules) {
    return rules ? rules->set : rule_set_builtin(context);
}

jit_status jit_rules_create(jit_rules **rules) {
    REQUIRE(rules);
    struct context context = {0};
    const struct rule_set *set = rule_set_builtin(&context);
    if (!set)
        return status_of(&context);
    jit_rules *handle = heap_allocate(sizeof *handle);
    if (!handle)
        return refuse(JIT_ERROR_MEMORY, "out of memory for a set of rules");
    handle->set = set;
    *rules = handle;
    return JIT_OK;
}

void jit_rules_release(jit_rules *rules) {
    if (rules)
        rule_set_release(rules->set);
    heap_free(rules);
}

// Takes over `set`, unless it is NULL.
static void advance(jit_rules *rules, const struct rule_set *set) {
    if (!set)
        return;
    rule_set_release(rules->set);
    rules->set = set;
}

jit_status jit_rules_parse(jit_rules *rules, const char *text, size_t size, const char *name) {
    REQUIRE(rules);
    REQUIRE(text);
    struct context context = {0};
    advance(rules, rule_set_parse(&context, rules->set, text, size, name));
    return status_of(&context);
}

jit_status jit_rules_load(jit_rules *rules, const char *path) {
    REQUIRE(rules);
    REQUIRE(path);
    struct file_text file;
    jit_status status = read_text_file(path, &file);
    if (status == JIT_OK)
        status = jit_rules_parse(rules, file.bytes, file.size, path);
    heap_free(file.bytes);
    return status;
}

static int run_public_pass(struct graph *graph, const struct host_pass *pass) {
    const jit_pass *given = pass->data;
    jit_graph lent = {.graph = graph, .rules = rule_set_of(graph->library), .lent = true};
    // The calls that the pass makes have places of their own.
    const char *place = graph->context->place;
    graph->context->place = NULL;
    unsigned errors = error_count();
    jit_status status = given->run(&lent, given->data);
    if (status == JIT_OK)
        status = graph_finish_replacing(&lent);
    snapshot_release(lent.snapshot);
    graph->context->place = place;
    if (status != JIT_OK)
        fail(graph->context,
             (unsigned)status <= JIT_ERROR_INTERNAL ? (enum failure)status : FAILURE_INTERNAL,
             "failed: %s", error_since(errors));
    return lent.replacement_count;
}

static enum pipeline_phase phase_before(struct context *context, const jit_pass *pass) {
    struct text known = {0};
    for (int i = 0; i < PHASE_COUNT; i++) {
        if (!pass->after || strcmp(phase_names[i], pass->after) == 0)
            return (enum pipeline_phase)i;
        append(context, &known, "%s%s", i ? ", " : "", phase_names[i]);
    }
    abandon(context, FAILURE_INVALID, "pass `%s` cannot follow `%s`; expected one of %s",
            pass->name, pass->after, text_string(&known));
}

struct addition {
    jit_rules *rules;
    jit_pass pass;
};

static void add_pass(struct context *context, void *data) {
    const struct addition *addition = data;
    const jit_pass *given = &addition->pass;
    struct host_pass ours = {given->name, given->version, phase_before(context, given),
                             run_public_pass, given};
    advance(addition->rules,
            rule_set_add_pass(context, addition->rules->set, &ours, sizeof *given));
}

jit_status jit_rules_add_pass(jit_rules *rules, const jit_pass *pass) {
    REQUIRE(rules);
    REQUIRE(pass);
    struct addition addition = {rules};
    jit_status status = READ_SIZED(jit_pass, &addition.pass, pass);
    if (status == JIT_OK && !(addition.pass.name && addition.pass.run))
        return refuse(JIT_ERROR_INVALID, "a pass needs a `name` and a `run` function");
    return status == JIT_OK ? run_guarded(add_pass, &addition) : status;
}

static void open_library(struct context *context, void *data) {
    void **library = data;
    const char *path = *library;
    // A bare name is a file, as it is everywhere else, and not something to search for.
    *library =
        dlopen(strchr(path, '/') ? path : formatted(context, "./%s", path), RTLD_NOW | RTLD_LOCAL);
    if (!*library)
        fail(context, FAILURE_IO, "cannot load the plugin: %s", dlerror());
}

jit_status jit_rules_load_plugin(jit_rules *rules, const char *path) {
    REQUIRE(rules);
    REQUIRE(path);
    void *library = (void *)path;
    jit_status status = run_guarded(open_library, (void *)&library);
    if (status != JIT_OK)
        return status;
    jit_status (*enrol)(jit_rules *) =
        (jit_status(*)(jit_rules *))dlsym(library, "jit_plugin_register");
    if (!enrol) {
        dlclose(library);
        return refuse(JIT_ERROR_INVALID, "%s: expected a function `jit_plugin_register`", path);
    }
    // The plugin stays loaded, as any program may still come to run its passes.
    jit_rules extended = {rule_set_retain(rules->set)};
    unsigned errors = error_count();
    status = enrol(&extended);
    if (status != JIT_OK) {
        rule_set_release(extended.set);
        return refuse(status, "%s: the plugin failed to register: %s", path, error_since(errors));
    }
    advance(rules, extended.set);
    return JIT_OK;
}
