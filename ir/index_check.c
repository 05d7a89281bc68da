#include "ir/index_check.h"

bool refuse_index(struct context *context, struct index_range range, int64_t index) {
    if (range.high <= range.low)
        fail(context, FAILURE_INVALID, "%s: index %lld is out of range; there is nothing to index",
             range.op, (long long)index);
    else
        fail(context, FAILURE_INVALID, "%s: index %lld is out of range; expected %lld to %lld",
             range.op, (long long)index, (long long)range.low, (long long)range.high - 1);
    return false;
}
