# The sum over a group's heads joins the contraction, through a permute and a scale.
# RUN: gradfuse opt %s | FileCheck %s
gradfuse 1

input ds: f32[B, 6, S, S]
input q: f32[B, 6, S, 8]
input scale: f32[]

each_head = transpose(matmul(q, ds, transpose_a=true)) * scale
output dk = sum(reshape(each_head, [B, 2, 3, S, 8]), 2)
output shared = matmul(ds, q)
output total = sum(shared, 1)
output nested = sum(transpose(sum(exp(ds), 0)), 0)

# CHECK: f32[B, 2, 8, S] = contract("abefc,abefd->abcd",
# CHECK-NOT: reduce
# CHECK: dk: f32[B, 2, S, 8] =

# A contraction with another user is not computed twice.
# CHECK-NEXT: shared: f32[B, 6, S, 8] = contract(
# CHECK-NEXT: total: f32[B, S, 8] = reduce(add, shared, [1])

# CHECK-NEXT: [[E:t[0-9]+]]: f32[B, 6, S, S] = exp(ds)
# CHECK-NEXT: f32[S, S] = reduce(add, [[E]], [0, 1])
