gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse run %s --check

# A table that is itself looked up is stored once.
# CHECK: kernel 0: rows [20]
# CHECK: kernel 1: rows [50, 60]
input weights: f32[8]
input buckets: s64[20] role index
input places: s64[50, 60] role index
output y = gather(gather(weights, [buckets]), [places])
