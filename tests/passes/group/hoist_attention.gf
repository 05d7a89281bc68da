gradfuse 1
# RUN: gradfuse dump %s --pack-constants | FileCheck %s
# RUN: gradfuse run %s --pack-constants --check

# Attention on constants runs once. With other values, its constant scores are too large to keep.
# CHECK:     kernel 0: chain {{.*}}, only in the first run
# CHECK-NOT:   stores {{.*}}40, 40]
# CHECK:     kernel 1: chain batch [2] queries [40] keys [40]{{$}}
# CHECK-NOT: {{^}}kernel
input q: f32[2, 40, 8] constant
input k: f32[2, 40, 8] constant
input v: f32[2, 40, 8] constant
input other: f32[2, 40, 8]
def attend(q, k, v) = matmul(softmax(causal(matmul(q, k, transpose_b=true))), v)
output y = attend(attend(q, k, v), q, other)
