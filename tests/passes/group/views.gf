gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s

# Transposes, a reshape and a concat at the output are only places to write to.
# CHECK:     kernel 0: matmul
# CHECK:     kernel 1: matmul
# CHECK-NOT: {{^}}kernel
input a: f32[40, 32]
input b: f32[48, 40]
input c: bf16[32, 48]
first = transpose(relu(matmul(transpose(a), transpose(b))))
second = matmul(tanh(a), f32(c) * 2)
output packed = concat([flatten(first), flatten(second)], 0)
