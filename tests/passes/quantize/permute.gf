gradfuse 1
# A permute reaches the codes, the scales, the zero points and the block together.
# RUN: gradfuse opt %s --passes layout --disable drop_dequantize_rounding | FileCheck %s

input q: s4[6, 20, 9]
input s: f32[3, 5, 1] strides [1, 3, 15]
input z: u8[3, 5, 1]
input w: u4[20, 8]
input ws: f16[20, 2]
input x: f16[5, 8]
input other: f32[6, 20, 9]
d = dequantize(q, s, z, [2, 4, 9])

# CHECK-DAG: [[Q:[a-z0-9_]+]]: s4[20, 9, 6] = permute(q, [1, 2, 0])
# CHECK-DAG: [[S:[a-z0-9_]+]]: f32[5, 1, 3] = permute(s, [1, 2, 0])
# CHECK-DAG: [[Z:[a-z0-9_]+]]: u8[5, 1, 3] = permute(z, [1, 2, 0])
# CHECK: [[D:[a-z0-9_]+]]: f32[20, 9, 6] = dequantize([[Q]], [[S]], [[Z]], block=[4, 9, 2])
output cycled = permute(d, [1, 2, 0])

# Two swaps compose into that cycle, and it passes through elementwise ops and casts.
# CHECK-NEXT: [[E:[a-z0-9_]+]]: f32[20, 9, 6] = exp([[D]])
# CHECK-NEXT: bf16[20, 9, 6] = cast([[E]], bf16)
output through = transpose(bf16(transpose(exp(d), 0, 1)), 1, 2)

# The other operand of an elementwise op is permuted with it.
# CHECK-NEXT: [[O:[a-z0-9_]+]]: f32[20, 9, 6] = permute(other, [1, 2, 0])
# CHECK-NEXT: f32[20, 9, 6] = [[O]] - [[D]]
output paired = permute(other - d, [1, 2, 0])

# A permute and a matmul's flag cancel.
# CHECK-NEXT: [[W:[a-z0-9_]+]]: f16[20, 8] = dequantize(w, ws, block=[1, 4])
# CHECK-NEXT: = matmul([[W]], {{.*}}, transpose_b=true)
output cancelled = matmul(transpose(dequantize(w, ws, block=[1, 4])), x, true, true)

# CHECK-DAG: [[WT:[a-z0-9_]+]]: u4[8, 20] = permute(w, [1, 0])
# CHECK-DAG: [[ST:[a-z0-9_]+]]: f16[2, 20] = permute(ws, [1, 0])
# CHECK: [[T:[a-z0-9_]+]]: f16[8, 20] = dequantize([[WT]], [[ST]], block=[4, 1])
# CHECK-NEXT: = matmul(x, [[T]])
output flagged = matmul(x, dequantize(w, ws, block=[1, 4]), transpose_b=true)
