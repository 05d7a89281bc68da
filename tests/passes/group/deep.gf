gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s

# Deep attention is fused when its scores would be the largest tensor, and else the plan says why not.
# CHECK:     chain batch [B] queries [700] keys [700]
# CHECK-NOT: stores {{.*}}700, 700]
# CHECK:     note: {{.*}} f32[B, 48, 48] are not fused: their depth is over 576 and over their length
input x: f32[B, 700, 640]
input y: f32[B, 48, 640]
output long = matmul(softmax(matmul(x, x, transpose_b=true)), x)
output short = matmul(softmax(matmul(y, y, transpose_b=true)), y)
