"""flex_attention, attention with sinks, and the fast paths of nn's attention layers."""

import math
import re

import pytest
import torch
from support import compiled, results, saved_shapes
from torch.nn.attention import flex_attention as stock
from torch.testing import assert_close

from gradfuse.pytorch import flex_attention

LENGTH = 300
DOCUMENTS = torch.arange(LENGTH) // 70


def operands(heads=4, key_heads=2, batch=2):
    torch.manual_seed(0)
    return [torch.randn(batch, count, LENGTH, 16) for count in (heads, key_heads, key_heads)]


def packed(_b, _h, i, j):
    return (DOCUMENTS[i] == DOCUMENTS[j]) & (j <= i) & (i != 5)  # one row is closed


def capped_alibi(slopes):
    return lambda s, _b, h, i, j: (s / 5).tanh() * 5 + slopes[h] * (j - i)


def by_hand(q, k, v, slopes):
    i, j = torch.arange(LENGTH)[:, None], torch.arange(LENGTH)
    k, v = (x.repeat_interleave(2, 1) for x in (k, v))
    s = (q @ k.mT / 20).tanh() * 5 + slopes[:, None, None] * (j - i)
    s = s.masked_fill(~packed(0, 0, i, j), -math.inf)
    is_open = (i != 5).expand(s.shape)
    lse = s.where(is_open, 0).logsumexp(-1).masked_fill(i[:, 0] == 5, -math.inf)
    return torch.ops.aten._safe_softmax(s, -1) @ v, lse[:, :, 6:]


def assert_fused(record):
    assert not record.fallbacks
    for program in record.programs:
        assert not re.search(rf"stores .*{LENGTH}, {LENGTH}\]", program.plan())


def test_both_passes_agree_with_the_maths_and_keep_no_scores():
    mask = stock.create_block_mask(packed, None, None, LENGTH, LENGTH, "cpu")

    def attend(q, k, v, slopes):
        options = {"enable_gqa": True, "return_lse": True}
        output, lse = flex_attention(q, k, v, capped_alibi(slopes), mask, **options)
        return output, lse[:, :, 6:]

    inputs = [*operands(), torch.rand(4) / 10]
    inside, record = compiled(attend)
    expected = results(by_hand, *inputs)
    for function in (inside, attend):
        assert_close(results(function, *inputs), expected, atol=1e-3, rtol=2e-4)
    assert_fused(record)
    assert all("local.open" in each.program.graph.dump("tile") for each in record.programs)
    leaves = [x.requires_grad_() for x in inputs]
    assert all(shape[-2:] != (LENGTH, LENGTH) for shape in saved_shapes(lambda: attend(*leaves)))


def test_a_table_takes_numbers_and_scalars_beside_positions():
    def attend(q, k, v, table, row):
        return flex_attention(q, k, v, lambda s, _b, h, _i, j: s * table[h, -1] + table[row, j])

    def dense(q, k, v, table, row):
        return (q @ k.mT / 4 * table[:, -1, None, None] + table[row]).softmax(-1) @ v

    inputs = *operands(key_heads=4, batch=1), torch.rand(4, LENGTH), torch.tensor(2)
    fast, record = compiled(attend)
    assert_close(results(fast, *inputs), results(dense, *inputs), atol=1e-3, rtol=2e-4)
    assert len(record.programs) == 2
    assert_fused(record)


def test_pytorchs_own_function_compiles_in_inference():
    mask = stock.create_block_mask(packed, None, None, LENGTH, LENGTH, "cpu")
    slopes = torch.rand(4) / 10
    fast, record = compiled(stock.flex_attention)
    with torch.no_grad():
        output = fast(*operands(), capped_alibi(slopes), mask, enable_gqa=True)
    assert_close(output, by_hand(*operands(), slopes)[0], atol=1e-5, rtol=1e-4)
    assert_fused(record)


def test_mods_see_scalars_and_listed_blocks_count():
    q, k, v = operands(2, 2, 1)
    table = torch.randn(2, LENGTH, requires_grad=True)
    counts, blocks = torch.ones(1, 1, 3).int(), torch.tensor([[[[2, 0, 1], [0, 1, 2], [1, 0, 2]]]])
    mask = stock.BlockMask.from_kv_blocks(counts, blocks.int(), seq_lengths=(LENGTH, LENGTH))
    output, extra = flex_attention(
        q,
        k,
        v,
        lambda s, _b, h, _i, j: s + table[h][j],
        mask,
        0.3,
        return_aux=stock.AuxRequest(True, True),
    )
    place = torch.arange(LENGTH) // 128
    s = (q @ k.mT * 0.3 + table[:, None]).masked_fill((place[:, None] + 2) % 3 != place, -math.inf)
    expected = s.softmax(-1) @ v
    assert_close((output, *extra), (expected, s.logsumexp(-1), s.amax(-1)), atol=1e-5, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sin().sum(), table) for y in (output, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_bad_arguments_say_what_is_wrong():
    with pytest.raises(ValueError, match="query has 4 heads and key has 2"):
        flex_attention(*operands())
    mask = stock.create_block_mask(packed, None, None, 128, 128, "cpu")
    with pytest.raises(ValueError, match=r"block_mask is for \(128, 128\)"):
        flex_attention(*operands(2), block_mask=mask)


def test_sinks_fuse():
    def attend(q, k, v, sinks):
        s = torch.cat([q @ k.mT, sinks.reshape(1, -1, 1, 1).expand(2, -1, LENGTH, 1)], -1)
        return (s - s.max(-1, keepdim=True).values).softmax(-1)[..., :-1] @ v

    inputs = [*operands(2), torch.tensor([9.0, -1])]
    fast, record = compiled(attend)
    assert_close(results(fast, *inputs), results(attend, *inputs), atol=2e-4, rtol=1e-4)
    assert_fused(record)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_an_encoder_layer_fuses(norm_first):
    torch.manual_seed(0)
    options = {"activation": "gelu" if norm_first else "relu", "norm_first": norm_first}
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options).eval()
    x = torch.randn(2, LENGTH, 16)
    masks = {"src_key_padding_mask": torch.arange(LENGTH) >= torch.tensor([[LENGTH], [90]])}
    if norm_first:
        masks["src_mask"] = torch.nn.Transformer.generate_square_subsequent_mask(LENGTH) < 0
    fast, record = compiled(layer)
    with torch.no_grad():
        assert_close(fast(x, **masks), layer(x, **masks), atol=1e-5, rtol=1e-4)
    assert not record.fallbacks
    assert "fuse_attention" in str(record)


def test_the_fast_path_of_multihead_attention_gives_its_weights():
    layer = torch.nn.MultiheadAttention(16, 2, batch_first=True).eval()
    x = torch.randn(2, 20, 16)
    fast, record = compiled(lambda x: layer(x, x, x))
    with torch.no_grad():
        assert_close(fast(x), layer(x, x, x))
    assert not record.fallbacks
