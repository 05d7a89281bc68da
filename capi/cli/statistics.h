// What pairs of timings say about which of two programs is faster.
#pragma once

#include <stdbool.h>

// Sorts the values, of which there is one at least.
double median(double *values, int count);

struct interval {
    double median, low, high;
};

// The median of positive ratios, which it sorts, with a 95% confidence sequence: all the intervals
// of a growing sample hold the true median together, so they may be looked at after every round. It
// assumes nothing of the distribution. With fewer than 8 ratios it runs from 0 to infinity.
struct interval median_interval(double *ratios, int count);

enum verdict {
    VERDICT_UNDECIDED,
    VERDICT_NO_DIFFERENCE,
    VERDICT_FASTER,
    VERDICT_SLOWER,
};

// Of a speedup. Undecided means that more rounds are needed.
enum verdict decide(struct interval speedup);
// The same once there can be no more. No difference may then mean only that none was found.
enum verdict decide_finally(struct interval speedup);
const char *verdict_name(enum verdict verdict);
