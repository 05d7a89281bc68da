#include "capi/cli/json.h"

#include <math.h>

static void require_memory(int status) {
    if (status != 0)
        stop(EXIT_BAD_INPUT, "out of memory");
}

json_t *text_json(const char *text) {
    json_t *string = json_string(text);
    if (string || !text)
        return string ? string : json_null();
    struct scope scope = {0};
    char *plain = scope_format(&scope, "%s", text);
    for (char *byte = plain; *byte; byte++) {
        if (*byte & 0x80)
            *byte = '?';
    }
    string = json_string(plain);
    scope_release(&scope);
    return string;
}

json_t *number_json(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

void set_json(json_t *object, const char *key, json_t *value) {
    json_t *valid_key = text_json(key);
    require_memory(json_object_set_new(object, json_string_value(valid_key), value));
    json_decref(valid_key);
}

void append_json(json_t *array, json_t *value) {
    require_memory(json_array_append_new(array, value));
}

static json_t *names_json(struct words names) {
    json_t *array = json_array();
    for (int i = 0; i < names.count; i++)
        append_json(array, text_json(names.items[i]));
    return array;
}

static json_t *outputs_json(const struct trial *trial, const char *const *files) {
    json_t *outputs = json_array();
    for (int i = 0; i < trial->info.output_count; i++) {
        const jit_tensor *tensor = &trial->outputs[i];
        json_t *output = json_object(), *shape = json_array();
        for (int axis = 0; axis < tensor->rank; axis++)
            append_json(shape, json_integer(tensor->shape[axis]));
        set_json(output, "name", text_json(trial->output_names[i]));
        set_json(output, "dtype", text_json(jit_dtype_name(tensor->dtype)));
        set_json(output, "shape", shape);
        if (files)
            set_json(output, "file", text_json(files[i]));
        if (trial->differences) {
            set_json(output, "error", number_json(trial->differences[i].error));
            set_json(output, "tolerance", number_json(trial->differences[i].tolerance));
        }
        append_json(outputs, output);
    }
    return outputs;
}

static json_t *profile_json(const struct trial *trial) {
    json_t *kernels = json_array();
    for (int i = 0; i < trial->info.kernel_count; i++) {
        json_t *kernel = json_object();
        set_json(kernel, "name", text_json(trial->profile[i].name));
        set_json(kernel, "value", text_json(trial->profile[i].value));
        set_json(kernel, "ms", number_json(trial->profile[i].milliseconds));
        set_json(kernel, "flops", number_json(trial->profile[i].flops));
        set_json(kernel, "bytes", number_json(trial->profile[i].bytes));
        append_json(kernels, kernel);
    }
    return kernels;
}

static json_t *phases_json(const jit_program_info *info) {
    json_t *phases = json_object();
    set_json(phases, "lookup", number_json(info->lookup_ms));
    set_json(phases, "rewrite", number_json(info->rewrite_ms));
    set_json(phases, "schedule", number_json(info->schedule_ms));
    set_json(phases, "emit", number_json(info->emit_ms));
    set_json(phases, "load", number_json(info->load_ms));
    return phases;
}

json_t *trial_json(const struct trial *trial, const char *const *files) {
    static const char *const origins[] = {"miss", "memory", "disk"};
    const jit_program_info *info = &trial->info;
    json_t *report = json_object(), *rewrites = json_object();
    for (int i = 0; i < info->rewrite_count; i++)
        set_json(rewrites, info->rewrite_names[i], json_integer(info->rewrite_firings[i]));
    set_json(report, "compile_ms", number_json(info->compile_ms));
    set_json(report, "phases_ms", phases_json(info));
    set_json(report, "cache", text_json(origins[info->origin]));
    set_json(report, "run_ms", number_json(trial->run_ms));
    set_json(report, "kernels", json_integer(info->kernel_count));
    set_json(report, "scratch_bytes", json_integer((json_int_t)trial->scratch_bytes));
    set_json(report, "rewrites", rewrites);
    set_json(report, "random_inputs", names_json(trial->inputs->random));
    set_json(report, "outputs", outputs_json(trial, files));
    if (trial->differences)
        set_json(report, "check", text_json(trial->mismatch ? "failed" : "passed"));
    if (trial->profile)
        set_json(report, "profile", profile_json(trial));
    return report;
}

void print_json(json_t *value) {
    json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(value);
}
