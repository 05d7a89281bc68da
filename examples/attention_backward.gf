gradfuse 1

# The backward pass of attention with a learned mask, which the batch shares.
#
# It is written as a framework would hand it over, in plain ops. Run as it stands, it would store
# several [B, H, S, S] tensors. gradfuse finds the attention by dataflow and stores none: the
# mask's gradient is summed inside the same kernel.

input q: f32[B, H, S, 64]
input k: f32[B, H, S, 64]
input v: f32[B, H, S, 64]
input mask: f32[1, H, S, S]
input d_o: f32[B, H, S, 64]

scale = 0.125
p = softmax(matmul(q, k, transpose_b=true) * scale + mask, axis=-1)

d_p = matmul(d_o, v, transpose_b=true)
d_scores = p * (d_p - sum(p * d_p, -1, keep_dims=true))

output d_q = matmul(d_scores * scale, k)
output d_k = matmul(d_scores * scale, q, transpose_a=true)
output d_v = matmul(p, d_o, transpose_a=true)
output d_mask = sum(d_scores, 0, keep_dims=true)
