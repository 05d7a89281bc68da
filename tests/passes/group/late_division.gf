gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse run %s --check --dim S=700
# RUN: gradfuse run %s --check --dim S=3
# RUN: gradfuse run %s --check --dim S=0

# Dividing after the product, as flash attention is often written, needs no kernel of its own.
# CHECK-COUNT-3: kernel {{.}}: chain
# CHECK-NOT:     {{^}}kernel
input q: f32[3, 20, 8]
input k: f32[3, S, 8]
input v: f32[3, S, 8]

def weights(q, k):
    raw = matmul(q, k, transpose_b=true)
    return exp(raw - amax(raw, -1, keep_dims=true))

a, b, c = [weights(q * scale, k) for scale in [0.1, 0.2, 0.3]]
output plain = matmul(a, v) / sum(a, -1, keep_dims=true)
output dropped = matmul(dropout(b, 1, 2, 0.25), v) / sum(b, -1, keep_dims=true)
output narrow = bf16(matmul(bf16(c), bf16(v), dtype=f32) / sum(c, -1, keep_dims=true))
