# A bucket is computed once for each diagonal, in either direction, and for symbolic lengths too.
# RUN: gradfuse opt %s | FileCheck %s --implicit-check-not='[Q, K] = log'
# RUN: gradfuse run %s --engine eval --check --dim Q=7 --dim K=12
# RUN: gradfuse run %s --engine eval --check --dim Q=0 --dim K=5
gradfuse 1

input table: f32[9, 3]
input d_bias: f32[3, Q, K]

distance = positions([Q, K], 1) - (positions([Q, K], 0) + (K - Q))
bucket = min(s64(log(f32(abs(distance)) + 1.5) * 2), 3) + select(distance > 0, s64(4), 0)

# CHECK-DAG: [[LINE:[a-z_0-9]+]]: f32[3, max({{.*}})] = gather(table,
# CHECK-DAG: f32[Q, K, 3] = gather([[LINE]],
output bias = permute(take(table, bucket), [2, 0, 1])

# CHECK-DAG: [[SUMS:[a-z_0-9]+]]: f32[3, max({{.*}})] = scatter_add(d_bias,
# CHECK-DAG: f32[9, 3] = scatter_add([[SUMS]],
rows = broadcast(bucket, [3, Q, K])
output d_table = scatter_add(d_bias, [rows, positions([3, Q, K], 0)], [9, 3])

output transposed = take(table, transpose(bucket) + 1)
output any_far = any(bucket > 1)

# These change along a diagonal, so they stay.
# CHECK-DAG: summed: f32[Q, K, 3] = gather(table,
output summed = take(table, min(positions([Q, K], 0) + positions([Q, K], 1), 8))
# CHECK-DAG: by_row: f32[Q, K] = gather(table,
output by_row = gather(table, [min(abs(distance), 8), positions([Q, K], 0) % 3])
