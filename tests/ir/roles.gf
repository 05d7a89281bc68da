gradfuse 1
# An input's role follows from its use, through views, casts and definitions.
# RUN: gradfuse dump %s --stage graph | FileCheck %s --match-full-lines

# CHECK:      input x: f32[4, 8]
# CHECK-NEXT: input scale: bf16[] role positive
# CHECK-NEXT: input variance: f32[4, 1] role positive
# CHECK-NEXT: input stats: f32[4, 1] role statistic
# CHECK-NEXT: input fill: f32[1] role fill
# CHECK-NEXT: input length: s32[] role index
# CHECK-NEXT: input seed: s64[]
# CHECK-NEXT: input rate: f32[] role probability
# CHECK-NEXT: input codes: u4[4, 8]
# CHECK-NEXT: input steps: f16[4, 2] role step
# CHECK-NEXT: input zeros: u4[4, 2] role index
# CHECK-NEXT: input tokens: s64[3] role index
# CHECK-NEXT: input stated: f32[4, 8] role fill
input x: f32[4, 8]
input scale: bf16[]
input variance: f32[4, 1]
input stats: f32[4, 1]
input fill: f32[1]
input length: s32[]
input seed: s64[]
input rate: f32[]
input codes: u4[4, 8]
input steps: f16[4, 2]
input zeros: u4[4, 2]
input tokens: s64[3]
input stated: f32[4, 8] role fill

scores = select(s32(iota(8)) < length, x * f32(scale), fill)
output p = dropout(exp(scores - stats), seed, s64(0), rate)
output normal = layer_norm(x) * rsqrt(variance + 1e-5) / stated
output rows = embedding(dequantize(codes, steps, zeros, [1, 4]), tokens)
