gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s

# A layer norm's backward reads its inputs once: two row sums and two column sums share a kernel.
# CHECK:     kernel 0: rows [64, 96]
# CHECK-DAG: row {{.*}} f32[64] = reduce add
# CHECK-DAG: row {{.*}} f32[64] = reduce add
# CHECK-DAG: total d_gamma
# CHECK-DAG: total d_beta
# CHECK-DAG: stores d_x
# CHECK-NOT: {{^}}kernel
input d_y: f32[64, 96]
input normed: f32[64, 96]
input gamma: f32[96]
g = d_y * gamma
output d_gamma = sum(d_y * normed, 0)
output d_x = g - mean(g, 1, keep_dims=true) - normed * mean(g * normed, 1, keep_dims=true)
output d_beta = sum(d_y, 0)
