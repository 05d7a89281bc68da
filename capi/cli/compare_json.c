// The results of `compare` as programs read them.
#include "capi/cli/comparison.h"
#include "capi/cli/json.h"

static json_t *numbers_json(const double *numbers, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        append_json(array, number_json(numbers[i]));
    return array;
}

static json_t *side_json(const struct experiment *experiment, const struct comparison *comparison,
                         enum side side) {
    json_t *report = trial_json(&comparison->trials[side], NULL);
    set_json(report, "samples_ms", numbers_json(comparison->samples[side], comparison->rounds));
    set_json(report, "flops", number_json(comparison->flops[side]));
    set_json(report, "share_of_peak", number_json(share_of_peak(experiment, comparison, side)));
    return report;
}

static json_t *comparison_json(const struct experiment *experiment,
                               const struct comparison *comparison) {
    const struct trial *with = &comparison->trials[WITH];
    struct interval speedup = comparison->speedup;
    json_t *report = json_object(), *by_name = json_object();
    for (int i = 0; i < with->info.output_count; i++)
        set_json(by_name, with->output_names[i], number_json(comparison->differences[i]));
    if (experiment->swept)
        set_json(report, "extent", json_integer(comparison->extent));
    set_json(report, "verdict", text_json(verdict_name(comparison->verdict)));
    set_json(report, "conclusive", json_boolean(decide(speedup) != VERDICT_UNDECIDED));
    set_json(report, "speedup", number_json(speedup.median));
    set_json(report, "interval", numbers_json((double[]){speedup.low, speedup.high}, 2));
    set_json(report, "runs_per_sample", json_integer(comparison->runs_per_sample));
    set_json(report, "peak_flops", number_json(experiment->peak));
    set_json(report, "with", side_json(experiment, comparison, WITH));
    set_json(report, "without", side_json(experiment, comparison, WITHOUT));
    set_json(report, "differences", by_name);
    return report;
}

void print_experiment_json(const struct experiment *experiment) {
    if (!experiment->swept) {
        print_json(comparison_json(experiment, experiment->comparisons));
        return;
    }
    json_t *report = json_object(), *points = json_array();
    for (int i = 0; i < experiment->count; i++)
        append_json(points, comparison_json(experiment, &experiment->comparisons[i]));
    set_json(report, "sweep", text_json(experiment->swept));
    set_json(report, "points", points);
    print_json(report);
}
