gradfuse 1
# RUN: gradfuse dump %s --pack-constants | FileCheck %s
# RUN: gradfuse run %s --pack-constants --dim M=7 --check

# Nothing is kept that a product would pack, that is larger than its sources, or that is a table.
# CHECK-NOT: first run
# CHECK:     stores picked
# CHECK-NOT: first run
input x: f32[M, 64]
input codes: u4[32, 64] constant
input scales: f16[32, 2] constant role step
input q: f32[16, 64] constant
input k: f32[16, 64] constant
input half: bf16[64] constant
input row: f32[64] constant
input column: f32[48, 1] constant
input small: s8[48, 64] constant
input z: f32[48, 64]
input table: f32[100, 8] constant
input ids: s32[M] role index
output dequantized = linear(x, dequantize(codes, f32(scales) * 2, block=[1, 32]))
output joined = linear(x, concat([q, k * 0.5], 0))
output widened = x * f32(half)
output outer = z + row * column
output decoded = z * dequantize(small, column)
output picked = gather(table * 3, [broadcast(ids, [M, 8], [0]), positions([M, 8], 1)])
