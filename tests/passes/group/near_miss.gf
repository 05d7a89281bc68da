gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse run %s --check

# CHECK-NOT: chain
# CHECK:     note: {{.*}}near_miss.gf:10:{{.*}} not fused: the softmax is over an axis that is neither keys nor queries
input q: f32[5, 20, 8]
input k: f32[5, 30, 8]
input v: f32[5, 30, 8]
output o = matmul(softmax(matmul(q, k, transpose_b=true), axis=0), v)
