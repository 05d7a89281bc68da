# RUN: gradfuse opt %s | FileCheck %s
gradfuse 1

input g: bf16[B, S, N]
input x: bf16[B, S, K]
input h: f32[M, N]
input y: f32[M, K]

# The sum is found through the reshape and the cast, and the first sum of g is passed over.
output row_sums = sum(f32(g), 2)
output dw = matmul(reshape(x, [B * S, K]), reshape(g, [B * S, N]), transpose_a=true, dtype=f32)
output db = sum(f32(g), [0, 1])
# CHECK: row_sums: f32[B, S] = reduce(add,
# CHECK-NEXT: dw: f32[K, N] = contract("cda,cdb->ab", x, g)
# CHECK-NEXT: [[SUM:t[0-9]+]]: f32[N] = reduce(add, {{.*}}, [0, 1])
# CHECK-NEXT: db: f32[N] = beside([[SUM]], dw, unmet="ignore")

# This product needs the sum first, so they cannot share a kernel.
output first = sum(h, 0)
output second = matmul(y * amax(first), h, transpose_a=true)
# CHECK-NEXT: first: f32[N] = reduce(add, h, [0])
# CHECK-NOT: beside
