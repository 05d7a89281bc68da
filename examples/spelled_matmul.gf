gradfuse 1

# A linear layer from a framework that has no matmul op.
input x: bf16[256, 384]
input w: bf16[512, 384]
input bias: bf16[512]
input alpha: f32[]
input beta: f32[]

left = f32(broadcast(x, [256, 512, 384], [0, 2]))
right = f32(broadcast(w, [256, 512, 384], [1, 2]))
output y = bf16(alpha * sum(left * right, 2) + beta * f32(bias))
