import pytest
import torch
import torch.nn.functional as F
from support import compiled


def explicit_mask(shape, p):
    """The mask that the next compiled dropout would use."""
    return torch.ops.gradfuse.dropout_mask(torch.randint(2**63 - 1, ()), shape, p)


def test_it_follows_the_seed():
    fast, _ = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(100, 100)
    torch.manual_seed(7)
    (first, second), (later, _) = fast(x), fast(x)
    torch.manual_seed(7)
    assert torch.equal(fast(x)[0], first)
    assert not torch.equal(first, second)
    assert not torch.equal(first, later)
    assert first.unique().tolist() == [0, pytest.approx(4 / 3)]
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("p", [0.0, 0.5, 1.0])
def test_backward_uses_the_mask_of_its_own_forward(p):
    fast, _ = compiled(lambda x: F.dropout(x * 1, p))
    x = torch.ones(37, 41, requires_grad=True)
    results = [fast(x), fast(x)]
    for y in results:
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_the_result_is_laid_out_as_in_eager():
    fast, record = compiled(lambda x: F.dropout(x, 0.5))
    x = torch.ones(7, 5).t().requires_grad_()
    y = fast(x)
    assert y.stride() == F.dropout(x, 0.5).stride()
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert not record.fallbacks


def test_attention_matches_an_explicit_mask():
    shapes = [(2, 3, 37, 8), (2, 3, 53, 8), (2, 3, 53, 8), (1, 3, 37, 53)]
    query, key, value, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    fast, record = compiled(lambda *inputs: F.scaled_dot_product_attention(*inputs, dropout_p=0.3))
    torch.manual_seed(3)
    actual = fast(*inputs)
    torch.manual_seed(3)
    weights = (query @ key.mT / 8**0.5 + bias).softmax(-1)
    expected = (weights * explicit_mask(weights.shape, 0.3) / 0.7) @ value
    torch.testing.assert_close(actual, expected)
    seed = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, seed) for y in (actual, expected)))
    assert not record.fallbacks
