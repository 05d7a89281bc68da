gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse run %s --check

# CHECK-DAG: note: {{.*}} f32[3, 20, 30] are not fused: a broadcast lies between them and the softmax
input q: f32[3, 20, 8]
input k: f32[3, 30, 8]
input v: f32[3, 30, 8]
input masks: f32[2, 3, 20, 30]
output o = matmul(softmax(matmul(q, k, transpose_b=true) + masks), v)

# CHECK-DAG: note: {{.*}} s32[3, 20, 30] are not fused: they are integers
output p = softmax(f32(matmul(s8(q), s8(k), transpose_b=true)))
