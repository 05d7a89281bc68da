gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse run %s --check

# Scores are not stored even if no contraction consumes their softmax.
# CHECK:     kernel 0: chain
# CHECK-NOT: stores {{.*}}20, 30]
input q: f32[5, 20, 8]
input k: f32[5, 30, 8]
output statistics = logsumexp(matmul(q, k, transpose_b=true))
