# An index in row-major order stays a sum of scaled positions, with no division.
# RUN: gradfuse opt %s | FileCheck %s --implicit-check-not=" // " --implicit-check-not=" / "
gradfuse 1

input x: f32[2, 3, S]
input seed: s64[]

output y = dropout(reshape(exp(x), [6, S]), seed, 0, 0.5)

# CHECK-NOT: reshape
# CHECK: iota(2)
# CHECK-NOT: reshape
# CHECK: iota(3)
# CHECK-NOT: reshape
# CHECK: u32[2, 3, S] = philox(
