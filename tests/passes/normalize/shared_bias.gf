# Each layer's score gradient is summed or scattered on its own.
# RUN: gradfuse opt %s | FileCheck %s
# RUN: gradfuse run %s --engine eval --check
gradfuse 1

input q: f32[2, 3, 7, 4]
input k: f32[2, 3, 11, 4]

def layer(q, k, scale) = exp(matmul(q * scale, k, transpose_b=true))

a = layer(q, k, 0.1); b = layer(q, k, 0.2); c = layer(q, k, 0.3)

# CHECK-DAG: f32[3, 7, 11] = reduce(add, a, [0])
# CHECK-DAG: f32[3, 7, 11] = reduce(add, b, [0])
# CHECK-DAG: f32[3, 7, 11] = reduce(add, c, [0])
output d_bias = sum(a + b + c, 0)

# CHECK-DAG: f32[3, 17] = scatter_add(a,
# CHECK-DAG: f32[3, 17] = scatter_add(c,
bucket = clamp(positions([7, 11, 3], 1) - positions([7, 11, 3], 0), 0, 4)
total = permute(sum(a + c, 0), [1, 2, 0])
output d_table = scatter_add(total, [bucket, positions([7, 11, 3], 2)], [5, 3])

# A total that is stored in any case is summed as it is.
# CHECK-DAG: = reduce(add, stored, [1])
output stored = b + c
output heads = sum(stored, 1)
