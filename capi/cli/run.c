#include "capi/cli/commands.h"
#include "capi/cli/destinations.h"
#include "capi/cli/files.h"
#include "capi/cli/json.h"
#include "capi/cli/load.h"
#include "capi/cli/npy.h"
#include "capi/cli/report.h"
#include "capi/cli/tensor.h"

static const char **output_paths(struct scope *scope, const struct options *options,
                                 const struct trial *trial) {
    int count = trial->info.output_count;
    const char **paths = NEW(scope, const char *, count);
    for (int i = 0; i < count; i++)
        paths[i] = scope_format(scope, "%s/%s", options->output_directory,
                                safe_file_name(scope, trial->output_names[i], i, ".npy"));
    check_replaced_files(options, trial->inputs->files, (struct words){paths, count});
    return paths;
}

static void save_outputs(const struct trial *trial, const char *folder, const char *const *paths) {
    int count = trial->info.output_count;
    struct scope copies = {0};
    struct new_file *files = NEW(&copies, struct new_file, count);
    for (int i = 0; i < count; i++) {
        const jit_tensor *output = &trial->outputs[i];
        jit_tensor saved = dense_copy(&copies, output, npy_saved_dtype(output->dtype));
        char *header = NEW(&copies, char, NPY_WRITTEN_HEADER);
        files[i] = (struct new_file){paths[i],
                                     {header, npy_format_header(&saved, header)},
                                     {saved.data, byte_count(&saved)}};
    }
    create_folder(&copies, folder);
    replace_files(&copies, files, count);
    scope_release(&copies);
}

enum exit_status run_command(struct scope *scope, const struct options *options) {
    check_input_syntax(options);
    const jit_graph *graph = load_graph(scope, options, load_rules(scope, options));
    jit_compile_options settings = compile_options(options);
    settings.cache = open_cache(scope, options);
    struct trial trial = compile_trial(scope, graph, &settings);
    struct inputs inputs = prepare_inputs(scope, options, trial.program);
    bind_trial(scope, options, &inputs, &trial);
    const char **paths = options->output_directory ? output_paths(scope, options, &trial) : NULL;
    time_trials(scope, options, 1, &trial, 1);
    if (options->check)
        check_trial(scope, &trial);

    const char *const *files = trial.mismatch ? NULL : paths;
    if (files)
        save_outputs(&trial, options->output_directory, files);
    if (options->json) {
        print_json(trial_json(&trial, files));
    } else {
        print_trial(scope, &trial);
        if (files)
            printf("\nWrote %s to %s\n", count_text(scope, trial.info.output_count, "file"),
                   options->output_directory);
    }
    return trial.mismatch ? EXIT_BAD_INPUT : EXIT_DONE;
}
