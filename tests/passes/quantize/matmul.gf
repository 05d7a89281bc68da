gradfuse 1
# Which matmuls are summed in integers, and which roundings are dropped.
# RUN: gradfuse opt %s | FileCheck %s
# RUN: gradfuse opt %s --disable multiply_in_integers,drop_dequantize_rounding | FileCheck %s --check-prefix=OFF

input a: u8[40, 64]
input few: u8[2, 64]
input deep: u8[11, 70000]
input w: s8[64, 24]
input batch: s8[3, 64, 24]
input tall: s8[70000, 24]
input per_column: f32[1, 24]
input per_group: f32[2, 1]
input x: f16[5, 64]
input half: f16[2, 24]
input rows: bf16[9, 64]

# OFF-NOT: s32{{.*}} = contract(
# CHECK: s32[40, 24] = contract({{.*}}, a, w)
output channels = matmul(dequantize(a, 0.1, 7), dequantize(w, per_column))

# CHECK-NOT: s32{{.*}} = contract(
output groups = matmul(dequantize(a, 0.1), dequantize(w, per_group, block=[32, 1]))
output few_rows = matmul(dequantize(few, 0.1), dequantize(w, 0.2))
output batched = matmul(dequantize(a, 0.1), dequantize(batch, 0.2))
# CHECK: may_overflow: f32[11, 24] = contract(
output may_overflow = matmul(dequantize(deep, 0.1), dequantize(tall, 0.2))

# OFF: f16[64, 24] = cast(
# CHECK-NOT: f16[64, 24]
# CHECK: f32[5, 24] = contract(
output unrounded = matmul(x, dequantize(w, half, block=[32, 1]))

# CHECK: [[W:[a-z0-9]+]]: bf16[64, 24] = cast(
# CHECK: f32[9, 24] = contract({{.*}}, rows, [[W]])
output kept = matmul(rows, dequantize(w, bf16(0.7)))

# A cast is never dropped.
# CHECK-NOT: s32[24, 24]
# CHECK: f32[24, 24] = contract(
output through_casts = matmul(bf16(dequantize(w, 0.3)), bf16(dequantize(w, 0.7)), transpose_a=true)
