gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s

# Three values made from the product are wanted later. Only the product is stored.
# CHECK:      kernel 0: matmul [64, 96]
# CHECK:      stores y: f32[64, 96]
# CHECK-NEXT: kernel 1: rows
# CHECK-NOT:  {{^}}kernel
input x: f32[64, 32]
input w: f32[32, 96]
input u: f32[64, 96]
y = matmul(x, w)
output z = sum(y * u, 1) + amax(exp(y), 1) * sum(y * y, 1)
