gradfuse 1

# A low-rank update, written in an order that makes a 1024 x 1024 matrix on the way.
input a: f32[1024, 16]
input b: f32[16, 1024]
input x: f32[1024, 64]

output y = matmul(matmul(a, b), x)
