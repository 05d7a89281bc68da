"""Results are ordinary tensors with eager's strides, and inputs need not be."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from support import compiled, results
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor

USES = {
    "resize_": lambda y: y.resize_(2 * len(y))[: len(y) // 2],
    "out": lambda y: torch.cat([y.clone()] * 2, out=y.resize_(0)),
    "share_memory_": lambda y: y.share_memory_(),
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "numpy": lambda y: torch.from_numpy(y.numpy()),
    "dlpack": torch.from_dlpack,
    "freeing": lambda y: (y.clone(), y.untyped_storage().resize_(0))[0],
}


@pytest.mark.parametrize("size", [5, 100_003])
def test_results_and_gradients_are_ordinary(size):
    fast, _ = compiled(lambda x: x * x)
    x, kept = torch.full((size,), 2.0, requires_grad=True), []
    for use in USES.values():
        for _ in range(2):  # the second time on memory that was used so before
            result = fast(x)
            for y in (*torch.autograd.grad(result.sum(), x), result.detach()):
                assert y.untyped_storage().nbytes() == y.nbytes
                assert y.untyped_storage().resizable()
                assert not y.is_shared()
                last = use(y)
        kept.append(last)
    fast(x + 1)
    assert [y.unique().tolist() for y in kept] == [[4]] * len(USES)


@pytest.mark.parametrize(
    "op",
    [
        lambda x: F.group_norm(x, 2),
        lambda x: F.scaled_dot_product_attention(x, x, x) + 0,
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: x @ x[0, 0].t(),
    ],
)
def test_a_result_may_be_edited_in_place(op):
    x, fast = torch.randn(2, 4, 3, 5), compiled(op)[0]
    actual, expected = (results(lambda x, f=f: f(x).mul_(2), x) for f in (fast, op))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


LAID_OUT = {
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "batch_norm and more": lambda x: F.batch_norm(x, x[0, :, 0], x[0, :, 0].exp()).relu(),
    "instance_norm": F.instance_norm,
    "index": lambda x: x[:, torch.tensor([2, 0])],
    "logsigmoid": F.logsigmoid,
    "xlogy": lambda x: torch.xlogy(x, x[0].abs().contiguous()),
    "floor_divide": lambda x: x.long() // 2,
    "channel_shuffle": lambda x: F.channel_shuffle(x[..., None], 2),
}


@pytest.mark.parametrize("case", LAID_OUT)
def test_strides_are_eagers(case):
    fast, _ = compiled(LAID_OUT[case])
    for shape, order in (((2, 5, 4), (0, 2, 1)), ((3, 6, 4), (0, 2, 1)), ((5, 4, 3), (2, 1, 0))):
        x = torch.randn(shape).permute(order)
        actual, expected = fast(x), LAID_OUT[case](x)
        torch.testing.assert_close(actual, expected)
        assert actual.squeeze().stride() == expected.squeeze().stride()


def test_a_view_of_batch_norm_of_a_transposed_input():
    norm = torch.nn.BatchNorm1d(4)
    fast, _ = compiled(norm)
    actual, expected = (
        results(lambda x, f=f: f(x.mT).view(2, -1), torch.arange(40.0).sin().view(2, 5, 4))
        for f in (fast, norm)
    )
    torch.testing.assert_close(actual, expected)


def misaligned(x):
    memory = bytearray(1) + x.numpy().tobytes()
    return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape)


class Tagged(torch.Tensor):
    pass


ODD = {
    "misaligned": misaligned,
    "negated": torch._neg_view,
    "conjugated": lambda x: torch.complex(x, x).conj().imag,
    "expanded": lambda x: x[:1].expand(4, 4),
    "overlapping": lambda x: x.flatten()[:7].unfold(0, 4, 1),
    "a subclass": lambda x: x.as_subclass(Tagged),
    "a wrapper": lambda x: TwoTensor(x, x * 2),
}


@pytest.mark.parametrize("case", ODD)
def test_an_input_or_a_gradient_that_is_not_ordinary(case):
    def function(x, w):
        return ((x + 1).sin() @ w + x.t()) * x

    x, w = ODD[case](torch.randn(4, 4)), torch.randn(4, 4, requires_grad=True)
    actual, expected = compiled(function)[0](x, w), function(x, w)
    assert type(actual) is type(expected)
    assert torch.allclose(actual, expected, rtol=1e-4, atol=1e-4)
    if case != "a subclass":  # which AOTAutograd does not take as a gradient
        gradients = (torch.autograd.grad(y, w, x)[0] for y in (actual, expected))
        assert torch.allclose(*gradients, rtol=1e-4, atol=1e-4)


TRANSFORMS = {
    "jacobian": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "batched gradients": lambda f, x: torch.autograd.grad(
        f(x.requires_grad_()), x, torch.eye(3), is_grads_batched=True
    ),
    "vmap": lambda f, x: torch.vmap(f)(torch.stack([x, x + 1])),
    "forward mode": lambda f, x: tangent(f, x),
}


def tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x))).tangent


@pytest.mark.parametrize("case", TRANSFORMS)
def test_transforms_of_a_compiled_function(case):
    def function(x):
        return (x[:, 1:].sin() @ x[:, :3].t()).softmax(0)[1]

    x = torch.randn(3, 4)
    actual, expected = (TRANSFORMS[case](f, x.clone()) for f in (compiled(function)[0], function))
    torch.testing.assert_close(actual, expected)
