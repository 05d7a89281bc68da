# Sharing an input, a scalar or a range does not make one value split another's axes.
# RUN: gradfuse opt %s | FileCheck %s
gradfuse 1

input x: f32[12]
input a: f32[12]
input b: f32[3, 4]
input c: f32[4, 3]

range = f32(iota(12))
output whole = exp(x) * 0.5 + range
output wide = reshape(a * 0.5 + x + range, [3, 4]) * b
output tall = reshape(x - range, [4, 3]) * c

# CHECK: f32[12] = exp(x)
# CHECK: whole: f32[12] = {{.*}} + range
# CHECK: f32[3, 4] = reshape(x, [3, 4])
# CHECK-NOT: reshape
# CHECK: wide: f32[3, 4] =
# CHECK-NEXT: f32[4, 3] = reshape(x, [4, 3])
# CHECK-NOT: reshape
# CHECK: tall: f32[4, 3] =
