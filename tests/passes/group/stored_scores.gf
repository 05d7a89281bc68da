gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse run %s --check

# A user that tiles cannot serve gets the value from memory, and the rest stays fused.
# CHECK:     kernel 0: chain
# CHECK-DAG: consumer o
# CHECK-DAG: stores p: f32[5, 20, 30]
# CHECK:     note: {{.*}} are stored: a slice uses them
input q: f32[5, 20, 8]
input k: f32[5, 30, 8]
input v: f32[5, 30, 8]
p = softmax(matmul(q, k, transpose_b=true))
output o = matmul(p, v)
output first_keys = slice(p, 2, 0, 3) * 2
