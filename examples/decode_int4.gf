gradfuse 1
# One token attends to a cache of S keys and values in 4 bits. 32 heads share 8 cached ones, and
# each run of 32 cached numbers has a scale and a zero point.

input q: f32[8, 4, 1, 128]
input k: s4[8, 1, S, 128]
input k_scale: f16[8, 1, S, 4]
input k_zero: s4[8, 1, S, 4]
input v: s4[8, 1, S, 128]
input v_scale: f16[8, 1, S, 4]
input v_zero: s4[8, 1, S, 4]

keys = dequantize(k, f32(k_scale), k_zero, block=[1, 1, 1, 32])
values = dequantize(v, f32(v_scale), v_zero, block=[1, 1, 1, 32])
weights = softmax(matmul(q, keys, transpose_b=true) / sqrt(128))
output o = matmul(weights, values)
