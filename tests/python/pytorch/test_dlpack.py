"""PyTorch's tensors, given to the binding itself."""

import pytest
import torch

import gradfuse


@pytest.fixture(scope="module")
def twice():
    return gradfuse.Graph.parse("gradfuse 1\ninput x: f32[2]\noutput y = x * 2").compile()


def test_a_negated_view(twice):
    view = torch.tensor([1j, 2j]).conj().imag
    assert view.is_neg()
    assert twice(view).tolist() == [-2, -4]
    with pytest.raises(gradfuse.InvalidError, match="output y is exported as a copy"):
        twice(torch.ones(2), out=view)


def test_an_ordinary_tensor_is_written_in_place(twice):
    y = torch.zeros(4)
    twice(torch.ones(2), out=y[::2])
    assert y.tolist() == [2, 0, 2, 0]


def test_what_has_no_plain_values_is_refused(twice):
    for x in (torch.tensor([1j, 2j]).conj(), torch.ones(2).to_sparse()):
        with pytest.raises(gradfuse.InvalidError, match="input x: "):
            twice(x)
