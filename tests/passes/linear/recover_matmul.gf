# RUN: gradfuse opt %s | FileCheck %s
# RUN: gradfuse opt %s --disable recover_matmul | FileCheck %s --check-prefix=WITHOUT
gradfuse 1

input a: bf16[M, K]
input b: bf16[K, N]
input w: bf16[N, K]
input batched: f32[B, K, M]
input v: f32[K]
input rows: f32[M, K]

output plain = sum(f32(unsqueeze(a, 2)) * f32(b), 1)
# CHECK: plain: f32[M, N] = contract("ac,cb->ab", a, b)
# WITHOUT: f32[M, K, N] =

output linear = sum(f32(broadcast(w, [M, N, K])) * f32(unsqueeze(a, 1)), 2)
# CHECK-NEXT: linear: f32[M, N] = contract("bc,ac->ab", w, a)

output transposed = sum(unsqueeze(batched, 3) * unsqueeze(f32(transpose(w)), 1), 1)
# CHECK-NEXT: transposed: f32[B, M, N] = contract("adb,cd->abc", batched, w)

output vector = sum(rows * v, 1)
# CHECK-NEXT: vector: f32[M] = contract("ab,b->a", rows, v)

# With no M or N axis, this is a reduction like any other.
output dots = sum(rows * f32(a), 1)
# CHECK-NOT: contract
# CHECK: dots: f32[M] = reduce(add,

# So is a sum of values that are computed, as in a norm's gradient.
output norm = sum(exp(rows) * v, 1)
# CHECK-NOT: contract
# CHECK: norm: f32[M] = reduce(add,
