gradfuse 1

# A linear layer from a framework that has no matmul op.
input x: bf16[128, 96]
input w: bf16[256, 96]
input bias: bf16[256]
input alpha: f32[]
input beta: f32[]

left = f32(broadcast(x, [128, 256, 96], [0, 2]))
right = f32(broadcast(w, [128, 256, 96], [1, 2]))
output y = bf16(alpha * sum(left * right, 2) + beta * f32(bias))
