gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s

# The backward needs the forward's result, so the scores are computed twice. Only the rows'
# statistics pass between the two chains.
# CHECK:     kernel 0: chain batch [3] queries [200] keys [150]
# CHECK-NOT: stores {{.*}}200, 150]
# CHECK:     kernel 1: chain batch [3] queries [200] keys [150]
# CHECK-NOT: reduce max
# CHECK-NOT: stores {{.*}}200, 150]
# CHECK-NOT: {{^}}kernel
input q: f32[3, 200, 16]
input k: f32[3, 150, 16]
input v: f32[3, 150, 16]
p = softmax(matmul(q, k, transpose_b=true))
d_o = tanh(matmul(p, v))
d_p = matmul(d_o, v, transpose_b=true)
d_s = p * (d_p - sum(p * d_p, -1, keep_dims=true))
output d_q = matmul(d_s, k)
output d_v = matmul(p, d_o, transpose_a=true)
