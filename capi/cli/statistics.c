#include "capi/cli/statistics.h"

#include <math.h>
#include <stdlib.h>

static const double error_rate = 0.05;
// Where code and packed weights happen to lie can make two copies of a program differ by the first,
// however long they run. The second is larger, so that some verdict comes at any true speedup.
static const double least_difference = 1.015, most_without_difference = 1.025;

static int compare_values(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_values);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

// A value is refuted as the median if only `below` of `count` samples are below it. The likelihood
// ratio of a coin with a uniform prior against a fair one is a martingale, and by Ville's
// inequality it ever reaches 1 / error_rate with a probability of error_rate at most.
static bool refutes(int below, int count) {
    double log_ratio =
        (count * log(2)) + lgamma(below + 1.0) + lgamma(count - below + 1.0) - lgamma(count + 2.0);
    return log_ratio >= -log(error_rate);
}

struct interval median_interval(double *ratios, int count) {
    double middle = median(ratios, count);
    int below = count / 2;
    while (below >= 0 && !refutes(below, count))
        below--;
    return below < 0 ? (struct interval){middle, 0, INFINITY}
                     : (struct interval){middle, ratios[below], ratios[count - 1 - below]};
}

enum verdict decide(struct interval speedup) {
    if (speedup.low > least_difference)
        return VERDICT_FASTER;
    if (speedup.high < 1 / least_difference)
        return VERDICT_SLOWER;
    return speedup.low >= 1 / most_without_difference && speedup.high <= most_without_difference
               ? VERDICT_NO_DIFFERENCE
               : VERDICT_UNDECIDED;
}

enum verdict decide_finally(struct interval speedup) {
    enum verdict verdict = decide(speedup);
    bool found_none = speedup.low <= 1 && speedup.high >= 1 && isfinite(speedup.high);
    return verdict == VERDICT_UNDECIDED && found_none ? VERDICT_NO_DIFFERENCE : verdict;
}

const char *verdict_name(enum verdict verdict) {
    static const char *const names[] = {"undecided", "no difference", "faster", "slower"};
    return names[verdict];
}
