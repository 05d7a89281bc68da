gradfuse 1

# A linear layer's backward pass as a framework leaves it: the bias's gradient is a sum on its own,
# and the matmuls see the incoming gradient only through a reshape.
input g: f32[4, 128, 1024]
input x: f32[4, 128, 256]
input w: f32[256, 1024]

rows = reshape(g, [512, 1024])
output dx = reshape(matmul(rows, w, transpose_b=true), [4, 128, 256])
output dw = matmul(reshape(x, [512, 256]), rows, transpose_a=true)
output db = sum(g, [0, 1])
