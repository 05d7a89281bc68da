gradfuse 1
# Other views move only where each group stays a block.
# RUN: gradfuse opt %s --passes layout | FileCheck %s

input q: s8[S, 128]
input s: f32[S, 4]
d = dequantize(q, s, block=[1, 32])

# CHECK: s8[S, 2, 64] = reshape(q,
# CHECK-NEXT: f32[S, 2, 2] = reshape(s,
# CHECK-NEXT: heads: f32[S, 2, 64] = dequantize({{.*}}, block=[1, 1, 32])
output heads = reshape(d, [S, 2, 64])

# CHECK-NEXT: s8[S, 40] = slice(q, {{.*}}64
# CHECK-NEXT: f32[S, 2] = slice(s, {{.*}}2
# CHECK-NEXT: aligned: f32[S, 40] = dequantize({{.*}}, block=[1, 32])
output aligned = slice(d, 1, 64, 40)

# CHECK-NEXT: s8[3, S, 128] = broadcast(q,
# CHECK-NEXT: f32[1, S, 4] = reshape(s,
# CHECK-NEXT: shared: f32[3, S, 128] = dequantize({{.*}}, block=[1, 1, 32])
output shared = broadcast(d, [3, S, 128])

# CHECK-NEXT: d: f32[S, 128] = dequantize(q, s, block=[1, 32])
# CHECK-NEXT: astride: f32[S, 40] = slice(d,
output astride = slice(d, 1, 16, 40)
