#include "capi/cli/commands.h"
#include "capi/cli/files.h"
#include "capi/cli/json.h"
#include "capi/cli/load.h"
#include "capi/cli/npy.h"
#include "capi/cli/report.h"
#include "capi/cli/tensor.h"

// Gives the path of each output's file.
static const char *const *save_outputs(struct scope *scope, const struct trial *trial,
                                       const char *folder) {
    int count = trial->info.output_count;
    const char **paths = NEW(scope, const char *, count);
    struct scope copies = {0};
    struct new_file *files = NEW(&copies, struct new_file, count);
    for (int i = 0; i < count; i++) {
        const jit_tensor *output = &trial->outputs[i];
        jit_tensor saved = dense_copy(&copies, output, npy_saved_dtype(output->dtype));
        char *header = NEW(&copies, char, NPY_WRITTEN_HEADER);
        paths[i] = scope_format(scope, "%s/%s", folder,
                                safe_file_name(&copies, trial->output_names[i], i, ".npy"));
        files[i] = (struct new_file){paths[i],
                                     {header, npy_format_header(&saved, header)},
                                     {saved.data, byte_count(&saved)}};
    }
    create_folder(&copies, folder);
    replace_files(&copies, files, count);
    scope_release(&copies);
    return paths;
}

enum exit_status run_command(struct scope *scope, const struct options *options) {
    check_input_syntax(options);
    const jit_graph *graph = load_graph(scope, options, load_rules(scope, options));
    jit_compile_options settings = compile_options(options);
    settings.cache = open_cache(scope, options);
    struct trial trial = compile_trial(scope, graph, &settings);
    struct inputs inputs = prepare_inputs(scope, options, trial.program);
    bind_trial(scope, options, &inputs, &trial);
    time_trials(scope, options, 1, &trial, 1);
    if (options->check)
        check_trial(scope, &trial);

    const char *const *files = NULL;
    if (options->output_directory && !trial.mismatch)
        files = save_outputs(scope, &trial, options->output_directory);
    if (options->json) {
        print_json(trial_json(&trial, files));
    } else {
        print_trial(scope, options, &trial);
        if (files)
            printf("\nWrote %s to %s\n", count_text(scope, trial.info.output_count, "file"),
                   options->output_directory);
    }
    return trial.mismatch ? EXIT_BAD_INPUT : EXIT_DONE;
}
