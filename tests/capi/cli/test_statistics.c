// The verdicts of `compare`, on made-up timings.
#include "capi/cli/statistics.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    EXPERIMENTS = 200,
    MOST_ROUNDS = 400,
};

static unsigned short seed[3] = {1, 2, 3};

// A time of about 1: normal noise, and now and then an interruption.
static double noisy_time(double noise) {
    double normal = sqrt(-2 * log(1 - erand48(seed))) * cos(2 * M_PI * erand48(seed));
    return exp(noise * normal) * (erand48(seed) < 0.05 ? 1 + (9 * erand48(seed)) : 1);
}

// Looks after every round, and stops at the first verdict.
static enum verdict experiment(double speedup, double noise) {
    double ratios[MOST_ROUNDS];
    struct interval interval = {0};
    for (int count = 1; count <= MOST_ROUNDS; count++) {
        ratios[count - 1] = speedup * noisy_time(noise) / noisy_time(noise);
        interval = median_interval(ratios, count);
        if (decide(interval) != VERDICT_UNDECIDED)
            break;
    }
    return decide_finally(interval);
}

static int count_verdicts(double speedup, double noise, enum verdict verdict) {
    int count = 0;
    for (int i = 0; i < EXPERIMENTS; i++)
        count += experiment(speedup, noise) == verdict;
    return count;
}

static void an_interval_holds_however_often_it_is_looked_at(void **state) {
    (void)state;
    int misses = 0;
    for (int i = 0; i < EXPERIMENTS; i++) {
        double ratios[MOST_ROUNDS];
        bool missed = false;
        for (int count = 1; count <= MOST_ROUNDS / 2; count++) {
            ratios[count - 1] = noisy_time(0.1) / noisy_time(0.1);
            struct interval interval = median_interval(ratios, count);
            missed |= interval.low > 1 || interval.high < 1;
        }
        misses += missed;
    }
    assert_in_range(misses, 1, EXPERIMENTS / 20);
}

static void equals_show_no_difference(void **state) {
    (void)state;
    int least = EXPERIMENTS * 19 / 20;
    assert_in_range(count_verdicts(1, 0.02, VERDICT_NO_DIFFERENCE), least, EXPERIMENTS);
    assert_in_range(count_verdicts(1, 0.2, VERDICT_NO_DIFFERENCE), least, EXPERIMENTS);
    // A steady 1%, as the placing of memory gives.
    assert_in_range(count_verdicts(1.01, 0.005, VERDICT_NO_DIFFERENCE), least, EXPERIMENTS);
}

static void five_percent_is_found(void **state) {
    (void)state;
    int least = EXPERIMENTS * 19 / 20;
    assert_in_range(count_verdicts(1.05, 0.04, VERDICT_FASTER), least, EXPERIMENTS);
    assert_in_range(count_verdicts(1 / 1.05, 0.04, VERDICT_SLOWER), least, EXPERIMENTS);
}

static void too_few_rounds_decide_nothing(void **state) {
    (void)state;
    double ratios[] = {9, 2, 8, 3, 7, 4, 6, 5};
    struct interval interval = median_interval(ratios, 7);
    assert_true(interval.median == 6 && isinf(interval.high));
    assert_int_equal(decide_finally(interval), VERDICT_UNDECIDED);
    interval = median_interval(ratios, 8);
    assert_true(interval.low == 2 && interval.median == 5.5 && interval.high == 9);
    assert_int_equal(decide(interval), VERDICT_FASTER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_interval_holds_however_often_it_is_looked_at),
        cmocka_unit_test(equals_show_no_difference),
        cmocka_unit_test(five_percent_is_found),
        cmocka_unit_test(too_few_rounds_decide_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
