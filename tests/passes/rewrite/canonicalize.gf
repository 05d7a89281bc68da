# RUN: gradfuse opt %s --passes canonicalize | FileCheck %s
gradfuse 1

input x: f32[2, 3, 4]
input h: bf16[4]
input a: bool[4]
input b: bool[4]
input c: f32[]

# CHECK-LABEL: input c:
# CHECK-EMPTY:
# CHECK-NEXT: cycle: f32[4, 2, 3] = permute(x, [2, 0, 1])
output cycle = permute(permute(x, [1, 2, 0]), [1, 2, 0]) * 1

# Rounding to bf16 loses something, and widening does not.
# CHECK-NEXT: [[NARROW:.*]]: bf16[2, 3, 4] = cast(x, bf16)
# CHECK-NEXT: rounded: f32[2, 3, 4] = cast([[NARROW]], f32)
output rounded = f32(bf16(x))
output widened = bf16(f32(h))

# CHECK-NEXT: [[BOTH:.*]]: bool[4] = a & b
# CHECK-NEXT: masked: bf16[4] = select([[BOTH]], h, -inf)
output masked = select(a, select(b, h, -inf), -inf)

# The two are one value, and what nothing uses is gone.
# CHECK-NEXT: [[SQUARE:.*]]: f32[2, 3, 4] = x * x
# CHECK-NEXT: shared: f32[2, 3, 4] = [[SQUARE]] + [[SQUARE]]
unused = tanh(x)
output shared = x ** 2 + x * x

# CHECK-NEXT: folded: f32[2, 3, 4] = x * 0.25
# CHECK-NEXT: table: s32[3] = constant(s32, [3], [2, 5, -6])
output folded = x / (f32(1) + f32(3))
output table = s32(constant(f32, [3], [1, 2.5, -3]) * 2)

# These would change a NaN, the sign of a zero, or what overflows.
# CHECK-NEXT: times_zero: f32[] = c * 0.0
# CHECK-NEXT: plus_zero: f32[] = c + 0.0
# CHECK-NEXT: less_itself: f32[] = c - c
# CHECK-NEXT: by_tiny: f32[] = c / 1e-40
# CHECK-NEXT: [[C:.*]]: f32[2, 3, 4] = broadcast(c,
# CHECK-NEXT: by_input: f32[2, 3, 4] = x / [[C]]
output times_zero = c * 0
output plus_zero = c + 0
output less_itself = c - c
output by_tiny = c / 1e-40
output by_input = x / c

# 41 * (1 / 41) would round down to 0.
# CHECK-NEXT: = x / 41.0
output whole = floor(x / 41)

# CHECK: output widened = h
