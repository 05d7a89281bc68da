# Dropping the rounding of each head is a rule of its own, since it only approximates.
# RUN: gradfuse opt %s | FileCheck %s
# RUN: gradfuse opt %s --disable fold_rounded_sums | FileCheck %s --check-prefix=KEPT
gradfuse 1

input p: bf16[2, 3, 5, 7]
input g: bf16[2, 3, 5, 8]

output dv = sum(matmul(p, g, transpose_a=true), 1)

# CHECK: [[SUM:t[0-9]+]]: f32[2, 7, 8] = contract("adeb,adec->abc", p, g)
# CHECK-NEXT: dv: bf16[2, 7, 8] = cast([[SUM]], bf16)

# KEPT: bf16[2, 3, 7, 8] = cast(
# KEPT: f32[2, 7, 8] = reduce(add,
