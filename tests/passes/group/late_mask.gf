gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse run %s --check

# The statistics tell which axis the keys are, though a mask is subtracted after them.
# CHECK:     kernel 0: chain batch [2, 3] queries [20] keys [30]
# CHECK-NOT: {{^}}kernel
input q: f32[2, 3, 20, 8]
input k: f32[2, 3, 30, 8]
input d_o: f32[2, 3, 20, 8]
input statistics: f32[2, 3, 20, 1] role statistic
input mask: f32[2, 1, 1, 30]
p = exp(matmul(q, k, transpose_b=true) - statistics - mask)
output d_v = matmul(p, d_o, transpose_a=true)
