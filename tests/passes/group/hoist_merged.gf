gradfuse 1
# RUN: gradfuse dump %s --pack-constants | FileCheck %s
# RUN: gradfuse run %s --pack-constants --dim M=7 --check

# The low-rank product has the shape of scores, but is hoisted and not fused with its consumer.
# CHECK:      kernel 0: matmul [64, 64], only in the first run
# CHECK:        stores merged
# CHECK-NEXT: kernel 1: matmul [M, 64]{{$}}
# CHECK-NEXT:   loads x, merged
input x: f32[M, 64]
input w: f32[64, 64] constant
input up: f32[64, 4] constant
input down: f32[4, 64] constant
merged = w + matmul(up, down) * 2
output y = linear(x, merged)
