# RUN: gradfuse dump %s | FileCheck %s
gradfuse 1

input x: f32[M, 64]
input w: f32[48, 64]
input a: f32[4, 64]
input b: f32[48, 4]
input g: f32[M, 48]

# The thin product runs first, so that the kernel of the deep one can form the update.
output y = relu(linear(x, w) + linear(linear(x, a), b) * 1.5)
# CHECK: kernel 0: matmul [M, 4]
# CHECK: kernel 1: matmul [M, 48]
# CHECK-COUNT-2: product {{.*}}: f32[M, 48]
# CHECK-NEXT: fused
# CHECK-NEXT: stores y

# The scale moves to the thin results, so no scaled copy of dy is stored.
dy = select(y > 0, g, 0)
output du = matmul(dy * 1.5, b)
output dx = matmul(du, a) + matmul(dy, w)
# CHECK-NEXT: stores dy
# CHECK-NEXT: kernel 2: matmul [M, 4]
# CHECK: kernel 3: matmul [M, 64]
# CHECK-COUNT-2: product {{.*}}: f32[M, 64]
# CHECK-NOT: {{^}}kernel
