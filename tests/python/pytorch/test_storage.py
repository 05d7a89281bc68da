"""Ops that find elements by their place in memory see what they see in eager."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import compiled
from torch.utils.checkpoint import checkpoint

WINDOW = (2, 2), (1, 2), 5


def window(x):
    return x.as_strided(*WINDOW) * 1


@torch.compiler.allow_in_graph
def hidden_window(x):
    """Dynamo does not look inside, so as_strided first shows in the ATen graph."""
    return window(x)


def scattered(x):
    return torch.select_scatter((x * 2)[1:], x[0], 0, 1)


def written(x):
    x[0] = -1
    return x


def inputs():
    """Two that one trace serves, since Dynamo guards no offset."""
    return torch.arange(16.0).reshape(4, 4).clone(), torch.arange(24.0).reshape(6, 4)[1:5]


def assert_as_in_eager(fast, function):
    for ours, theirs in zip(inputs(), inputs(), strict=True):
        torch.testing.assert_close(fast(ours), function(theirs))
        assert torch.equal(ours, theirs)


SCATTERS = {
    "select": scattered,
    "slice": lambda x: torch.slice_scatter((x * 2)[:, 1:], x[:1, 1:], 0, 0, 1),
    "twice": lambda x: torch.select_scatter(scattered(x).t(), x[0, 1:], 0, 2),
    "of an input": lambda x: torch.select_scatter(x, x[0], 0, 1),
}
ADDRESSING = {
    "a scatter": lambda x: window(scattered(x)),
    "an input": window,
    "a written input": lambda x: window(written(x)),
    "a scaled input": lambda x: window(x.mul_(2)),
    "a write through it": lambda x: x.as_strided(*WINDOW).mul_(2) * 1,
    "an opened op": lambda x: window(F.batch_norm(x.t(), None, None, training=True)),
    "a checkpoint": lambda x: checkpoint(window, x.mul_(2), use_reentrant=False),
    "as_strided_copy": lambda x: torch.as_strided_copy(scattered(x), *WINDOW),
    "as_strided_scatter": lambda x: torch.as_strided_scatter(scattered(x), x[:2, :2], *WINDOW),
    "_reshape_alias": lambda x: torch.ops.aten._reshape_alias(x * 2, (4, 4), (1, 4)) * 1,
}


@pytest.mark.parametrize("case", ADDRESSING)
def test_a_graph_that_addresses_storage_runs_in_pytorch(case):
    fast, record = compiled(ADDRESSING[case])
    assert_as_in_eager(fast, ADDRESSING[case])
    assert re.search(r"addresses storage.*\(.*test_storage.py:\d+\)", str(record))


@pytest.mark.parametrize("producer", [*SCATTERS.values(), written, lambda x: x])
def test_as_strided_that_dynamo_does_not_see(producer):
    def function(x):
        return hidden_window(producer(x))

    assert_as_in_eager(compiled(function)[0], function)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", SCATTERS)
def test_a_returned_scatter_keeps_its_operands_storage(case, dynamic):
    fast, _ = compiled(SCATTERS[case], dynamic=dynamic)
    assert_as_in_eager(lambda x: window(fast(x)), lambda x: window(SCATTERS[case](x)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: scattered(x).view(torch.int64) + 1,
        lambda x: scattered(x).t().resize_(5) * 1,
        lambda x: window(torch.empty(0).set_(scattered(x))),
        lambda x: scattered(x).diagonal(1) + scattered(x).unfold(1, 2, 1)[0, :, 0],
    ],
)
def test_other_views_of_a_scatter(function):
    assert_as_in_eager(compiled(function)[0], function)


@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_whose_storage_is_not_seen_stay_compiled(dynamic):
    def function(x):
        y = x * 2
        y[1:][0] = x[0]
        y[:, 1:3] += 1
        return y[1:], hidden_window(y), written(x)[1:]

    fast, record = compiled(function, dynamic=dynamic)
    assert_as_in_eager(fast, function)
    assert not record.fallbacks
