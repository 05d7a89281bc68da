# 2 x 3 and 3 x 2 have no common factors, so one reshape stays. The other axes are still split.
# RUN: gradfuse opt %s | FileCheck %s
gradfuse 1

input x: f32[4, 5, 2, 3]

output y = tanh(reshape(exp(x), [20, 3, 2]))

# CHECK: f32[4, 5, 2, 3] = exp(x)
# CHECK-NEXT: f32[4, 5, 3, 2] = reshape(
# CHECK-NEXT: f32[4, 5, 3, 2] = tanh(
