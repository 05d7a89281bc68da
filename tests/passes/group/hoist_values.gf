gradfuse 1
# RUN: gradfuse dump %s --pack-constants | FileCheck %s
# RUN: gradfuse run %s --pack-constants --dim M=7 --check

# The norms are kept, and not the weight that they scale.
# CHECK:      kernel 0: rows [32, 64], only in the first run
# CHECK-NOT:    stores
# CHECK:        stores norms: f32[32]
# CHECK-NEXT: kernel 1: rows [32], only in the first run
# CHECK:        stores factor
# CHECK-NEXT: kernel 2: matmul [M, 32]{{$}}
# CHECK-NEXT:   loads x, v, norms, factor

# What is kept does not depend on M.
# CHECK:      kernel 3: rows [100, 64], only in the first run
# CHECK:        fused cos
# CHECK:      kernel 4: rows [M, 64]{{$}}

# Every run copies a constant output.
# CHECK:      kernel 5: rows [32], only in the first run
# CHECK:        fused exp
# CHECK:      kernel 6: rows [32]{{$}}
input x: f32[M, 64]
input v: f32[32, 64] constant
input g: f32[32, 1] constant
input gamma: f32[32] constant
input variance: f32[32] constant role positive
input rates: f32[32] constant
input angles: f32[100, 64] constant
norms = g / sqrt(sum(v * v, 1, keep_dims=true))
factor = gamma / sqrt(variance + 0.001)
output y = linear(x, v * norms) * factor
output z = x * slice(cos(angles), 0, 0, M)
output decay = exp(rates)
