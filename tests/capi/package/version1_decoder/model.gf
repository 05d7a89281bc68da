gradfuse 1

def int8_weight(codes, scales) = dequantize(codes, f32(scales), block=[1, 32])

def int4_weight(codes, scales) = dequantize(codes, f32(scales), 8, block=[1, 32])

def cache_write(cache, position, new):
    rows = position + iota(shape(new)[2])
    return scatter_set(cache, [none, none, rows], cast(new, dtype(cache)))

def LlamaDecoderLayer(embedding, input_layernorm_weight, self_attn_q_proj_weight_codes,
        self_attn_q_proj_weight_scales, self_attn_k_proj_weight_codes,
        self_attn_k_proj_weight_scales, self_attn_v_proj_weight_codes,
        self_attn_v_proj_weight_scales, mul, mul_1, cache_keys, position, cache_values, le,
        self_attn_o_proj_weight_codes, self_attn_o_proj_weight_scales,
        post_attention_layernorm_weight, mlp_gate_proj_weight_codes, mlp_gate_proj_weight_scales,
        mlp_up_proj_weight_codes, mlp_up_proj_weight_scales, mlp_down_proj_weight_codes,
        mlp_down_proj_weight_scales, T, S):
    mul_2 = embedding * rsqrt(mean(embedding * embedding, [2], true) + f32(1e-06))
    mul_3 = input_layernorm_weight * mul_2
    q_proj = linear(mul_3, int4_weight(self_attn_q_proj_weight_codes, self_attn_q_proj_weight_scales))
    transpose = transpose(reshape(q_proj, [1, T, 2, 16]), 1, 2)
    k_proj = linear(mul_3, int4_weight(self_attn_k_proj_weight_codes, self_attn_k_proj_weight_scales))
    transpose_1 = transpose(reshape(k_proj, [1, T, 1, 16]), 1, 2)
    v_proj = linear(mul_3, int4_weight(self_attn_v_proj_weight_codes, self_attn_v_proj_weight_scales))
    transpose_2 = transpose(reshape(v_proj, [1, T, 1, 16]), 1, 2)
    unsqueeze = reshape(mul, [1, 1, T, 16])
    unsqueeze_1 = reshape(mul_1, [1, 1, T, 16])
    cat = concat([(-slice(transpose, 3, 8, 8, 1)), slice(transpose, 3, 0, 8, 1)], -1)
    cat_1 = concat([(-slice(transpose_1, 3, 8, 8, 1)), slice(transpose_1, 3, 0, 8, 1)], -1)
    add = (transpose_1 * unsqueeze) + (cat_1 * unsqueeze_1)
    new_keys = cache_write(cache_keys, position, add)
    new_values = cache_write(cache_values, position, transpose_2)
    expand = broadcast(reshape(new_keys, [1, 1, 1, S, 16]), [1, 1, 2, S, 16])
    expand_1 = broadcast(reshape(new_values, [1, 1, 1, S, 16]), [1, 1, 2, S, 16])
    where = select(le, broadcast(f32(0.0), []), broadcast(f32(-inf), []))
    view = reshape((transpose * unsqueeze) + (cat * unsqueeze_1), [2, T, 16])
    view_1 = reshape(transpose(reshape(expand, [1, 2, S, 16]), 2, 3), [2, 16, S])
    add_1 = (reshape(matmul(view, view_1), [1, 2, T, S]) * f32(0.25)) + where
    view_2 = reshape(reshape(expand_1, [1, 2, S, 16]), [2, S, 16])
    bmm = matmul(reshape(safe_softmax(add_1, -1), [2, T, S]), view_2)
    permute = permute(permute(reshape(bmm, [1, 2, T, 16]), [0, 2, 1, 3]), [0, 2, 1, 3])
    view_3 = reshape(transpose(permute, 1, 2), [1, T, 32])
    o_proj = linear(view_3, int4_weight(self_attn_o_proj_weight_codes, self_attn_o_proj_weight_scales))
    add_2 = embedding + o_proj
    mul_4 = add_2 * rsqrt(mean(add_2 * add_2, [2], true) + f32(1e-06))
    mul_5 = post_attention_layernorm_weight * mul_4
    gate_proj = linear(mul_5, int4_weight(mlp_gate_proj_weight_codes, mlp_gate_proj_weight_scales))
    silu = silu(gate_proj)
    up_proj = linear(mul_5, int4_weight(mlp_up_proj_weight_codes, mlp_up_proj_weight_scales))
    mul_6 = silu * up_proj
    down_proj = linear(mul_6, int4_weight(mlp_down_proj_weight_codes, mlp_down_proj_weight_scales))
    add_3 = add_2 + down_proj
    return new_keys, new_values, add_3

symbol T, S

input tokens: s64[T]
input position: s64[]
input `model.layers.0.self_attn.q_proj.weight.codes`: u4[32, 32] constant
input `model.layers.0.self_attn.q_proj.weight.scales`: f16[32, 1] constant
input `model.layers.0.self_attn.k_proj.weight.codes`: u4[16, 32] constant
input `model.layers.0.self_attn.k_proj.weight.scales`: f16[16, 1] constant
input `model.layers.0.self_attn.v_proj.weight.codes`: u4[16, 32] constant
input `model.layers.0.self_attn.v_proj.weight.scales`: f16[16, 1] constant
input `model.layers.0.self_attn.o_proj.weight.codes`: u4[32, 32] constant
input `model.layers.0.self_attn.o_proj.weight.scales`: f16[32, 1] constant
input `model.layers.0.mlp.gate_proj.weight.codes`: u4[32, 32] constant
input `model.layers.0.mlp.gate_proj.weight.scales`: f16[32, 1] constant
input `model.layers.0.mlp.up_proj.weight.codes`: u4[32, 32] constant
input `model.layers.0.mlp.up_proj.weight.scales`: f16[32, 1] constant
input `model.layers.0.mlp.down_proj.weight.codes`: u4[32, 32] constant
input `model.layers.0.mlp.down_proj.weight.scales`: f16[32, 1] constant
input `model.layers.0.input_layernorm.weight`: f32[32] constant
input `model.layers.0.post_attention_layernorm.weight`: f32[32] constant
input `model.layers.1.self_attn.q_proj.weight.codes`: u4[32, 32] constant
input `model.layers.1.self_attn.q_proj.weight.scales`: f16[32, 1] constant
input `model.layers.1.self_attn.k_proj.weight.codes`: u4[16, 32] constant
input `model.layers.1.self_attn.k_proj.weight.scales`: f16[16, 1] constant
input `model.layers.1.self_attn.v_proj.weight.codes`: u4[16, 32] constant
input `model.layers.1.self_attn.v_proj.weight.scales`: f16[16, 1] constant
input `model.layers.1.self_attn.o_proj.weight.codes`: u4[32, 32] constant
input `model.layers.1.self_attn.o_proj.weight.scales`: f16[32, 1] constant
input `model.layers.1.mlp.gate_proj.weight.codes`: u4[32, 32] constant
input `model.layers.1.mlp.gate_proj.weight.scales`: f16[32, 1] constant
input `model.layers.1.mlp.up_proj.weight.codes`: u4[32, 32] constant
input `model.layers.1.mlp.up_proj.weight.scales`: f16[32, 1] constant
input `model.layers.1.mlp.down_proj.weight.codes`: u4[32, 32] constant
input `model.layers.1.mlp.down_proj.weight.scales`: f16[32, 1] constant
input `model.layers.1.input_layernorm.weight`: f32[32] constant
input `model.layers.1.post_attention_layernorm.weight`: f32[32] constant
input `model.norm.weight`: f32[32] constant
input `lm_head.weight.codes`: s8[64, 32] constant
input `lm_head.weight.scales`: f16[64, 1] constant
input `model.rotary_emb.inv_freq`: f32[8] constant
input `cache.0.keys`: f32[1, 1, S, 16]
input `cache.0.values`: f32[1, 1, S, 16]
input `cache.1.keys`: f32[1, 1, S, 16]
input `cache.1.values`: f32[1, 1, S, 16]

unsqueeze = reshape(tokens, [1, T])
embedding = take(int8_weight(`lm_head.weight.codes`, `lm_head.weight.scales`), check_index(unsqueeze, 0, 64, "embedding"), 0, fill=0)
unsqueeze_1 = reshape(iota(T) + position, [1, T])
unsqueeze_2 = reshape(reshape(reshape(iota(T) + position, [1, T]), [1, 1, T]), [1, 1, T, 1])
unsqueeze_3 = reshape(reshape(reshape(iota(S) + s64(0), [1, S]), [1, 1, S]), [1, 1, 1, S])
le = unsqueeze_3 <= unsqueeze_2
mul = f32(reshape(unsqueeze_1, [1, T, 1])) * `model.rotary_emb.inv_freq`
cat = concat([mul, mul], -1)
mul_1 = cos(cat) * f32(1.0)
mul_2 = sin(cat) * f32(1.0)
new_keys, new_values, add = LlamaDecoderLayer(embedding, `model.layers.0.input_layernorm.weight`,
        `model.layers.0.self_attn.q_proj.weight.codes`,
        `model.layers.0.self_attn.q_proj.weight.scales`,
        `model.layers.0.self_attn.k_proj.weight.codes`,
        `model.layers.0.self_attn.k_proj.weight.scales`,
        `model.layers.0.self_attn.v_proj.weight.codes`,
        `model.layers.0.self_attn.v_proj.weight.scales`, mul_1, mul_2, `cache.0.keys`, position,
        `cache.0.values`, le, `model.layers.0.self_attn.o_proj.weight.codes`,
        `model.layers.0.self_attn.o_proj.weight.scales`,
        `model.layers.0.post_attention_layernorm.weight`,
        `model.layers.0.mlp.gate_proj.weight.codes`, `model.layers.0.mlp.gate_proj.weight.scales`,
        `model.layers.0.mlp.up_proj.weight.codes`, `model.layers.0.mlp.up_proj.weight.scales`,
        `model.layers.0.mlp.down_proj.weight.codes`, `model.layers.0.mlp.down_proj.weight.scales`,
        T, S)
new_keys_1, new_values_1, add_1 = LlamaDecoderLayer(add, `model.layers.1.input_layernorm.weight`,
        `model.layers.1.self_attn.q_proj.weight.codes`,
        `model.layers.1.self_attn.q_proj.weight.scales`,
        `model.layers.1.self_attn.k_proj.weight.codes`,
        `model.layers.1.self_attn.k_proj.weight.scales`,
        `model.layers.1.self_attn.v_proj.weight.codes`,
        `model.layers.1.self_attn.v_proj.weight.scales`, mul_1, mul_2, `cache.1.keys`, position,
        `cache.1.values`, le, `model.layers.1.self_attn.o_proj.weight.codes`,
        `model.layers.1.self_attn.o_proj.weight.scales`,
        `model.layers.1.post_attention_layernorm.weight`,
        `model.layers.1.mlp.gate_proj.weight.codes`, `model.layers.1.mlp.gate_proj.weight.scales`,
        `model.layers.1.mlp.up_proj.weight.codes`, `model.layers.1.mlp.up_proj.weight.scales`,
        `model.layers.1.mlp.down_proj.weight.codes`, `model.layers.1.mlp.down_proj.weight.scales`,
        T, S)
mul_3 = add_1 * rsqrt(mean(add_1 * add_1, [2], true) + f32(1e-06))
mul_4 = `model.norm.weight` * mul_3
slice = slice(mul_4, 1, (-1 + T), 1, 1)
lm_head = linear(slice, int8_weight(`lm_head.weight.codes`, `lm_head.weight.scales`))
select = reshape(slice(reshape(slice(lm_head, 0, 0, 1), [1, 64]), 0, 0, 1), [64])
result = select
end = position + T

output logits = result
output position = end updates position
output `cache.0.keys` = new_keys updates `cache.0.keys`
output `cache.0.values` = new_values updates `cache.0.values`
output `cache.1.keys` = new_keys_1 updates `cache.1.keys`
output `cache.1.values` = new_values_1 updates `cache.1.values`
