# PyTorch's view, bmm, view, softmax, view, bmm with repeated keys has no reshape left inside.
# RUN: gradfuse opt %s | FileCheck %s
gradfuse 1

input q: f32[B, 6, S, 8]
input k: f32[B, 2, S, 8]
input v: f32[B, 2, S, 8]
input mask: f32[B, 1, S, S]

def repeat_heads(x):
    n = shape(x)
    return reshape(broadcast(unsqueeze(x, 2), [n[0], 2, 3, n[2], 8]), [n[0], 6, n[2], 8])

keys = reshape(transpose(repeat_heads(k)), [B * 6, 8, S])
scores = reshape(matmul(reshape(q, [B * 6, S, 8]), keys), [B, 6, S, S])
weights = reshape(softmax(scores + mask), [B * 6, S, S])
output o = reshape(matmul(weights, reshape(repeat_heads(v), [B * 6, S, 8])), [B, 6, S, 8])

# CHECK: [[Q:t[0-9]+]]: f32[B, 2, 3, S, 8] = reshape(q,
# CHECK-NEXT: f32[B, 2, 3, S, S] = contract("abcdf,abef->abcde", [[Q]], k)
# CHECK-NEXT: f32[B, S, S] = reshape(mask,
# CHECK-NOT: reshape
# CHECK: f32[B, 2, 3, S, 8] = contract("abcdf,abfe->abcde", {{.*}}, v)
# CHECK-NEXT: o: f32[B, 6, S, 8] = reshape(
