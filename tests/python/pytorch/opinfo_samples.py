"""Calls of PyTorch's ops, from its OpInfo database, and the same calls on harder values."""

import itertools
import math
import random
from dataclasses import dataclass, replace

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_utils import noncontiguous_like
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from gradfuse.pytorch._decompositions import decompositions
from gradfuse.pytorch._ops import TRANSLATIONS

TABLES = TRANSLATIONS.keys() | decompositions().keys()
# These only read or make a number, so they do not keep a sample out.
NEUTRAL = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.equal.default}
MOST_DRAWN = 300
MOST_ELEMENTS = 20_000

# Dynamo cannot trace the wrapper that seeds a random op. Calls that do draw are left out instead.
database.wrapper_set_seed = lambda op, *arguments, **options: op(*arguments, **options)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@dataclass(frozen=True)
class Call:
    arguments: tuple
    options: dict
    dtype: torch.dtype
    ops: frozenset = frozenset()  # what eager dispatches in the forward pass
    values: str = "sample"  # what its tensors hold

    @property
    def tensors(self):
        return tensors_in((self.arguments, self.options))

    @property
    def is_pointwise(self):
        return all(torch.Tag.pointwise in op.tags for op in self.ops)

    def reaches(self, *words):
        return any(word in str(op) for op in self.ops for word in words)

    def map(self, change):
        def leaf(x):
            wants_gradient = x.requires_grad
            return change(x.detach()).requires_grad_(wants_gradient)

        arguments, options = tree_map_only(torch.Tensor, leaf, (self.arguments, self.options))
        return replace(self, arguments=arguments, options=options)

    def __str__(self):
        def brief(x):
            return f"{str(x.dtype)[6:]}{list(x.shape)}"

        return f"{self.values} {tree_map_only(torch.Tensor, brief, (self.arguments, self.options))}"


class Dispatched(TorchDispatchMode):
    """Collects ops as functionalisation would leave them."""

    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        self.ops.add(op if op in TABLES else getattr(packet, op._overloadname, op))
        return op(*arguments, **(options or {}))


def edges(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        small = [n for n in (-7, -3, -2, -1, 0, 1, 2, 3, 7, 64) if n >= low]
        return torch.tensor([low, low + 1, *small, high // 2 + 1, high - 1, high], dtype=dtype)
    limits = torch.finfo(dtype)
    sizes = [0, limits.tiny / 4, limits.tiny, 1e-25, 1e-9, 1e-4, 0.5, 1, 1 + limits.eps, 2, 2.5, 3]
    sizes += [7, 20, 88.5, 100, 1000, 8192, 1e8, 1e25, limits.max, math.inf]
    sizes = torch.tensor(sizes, dtype=torch.float64)
    return torch.cat([sizes, -sizes, torch.tensor([math.nan])]).to(dtype)


def _grid(info, like, gradients):
    """For a function of one or two numbers, a call that holds every pair of edges."""
    if not isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo):
        return []
    dtype, count = like.dtype, len(edges(like.dtype))
    shapes = [(count, 1), (count,)][-2 if isinstance(info, BinaryUfuncInfo) else -1 :]
    ones = tuple(torch.ones(shape, dtype=dtype, requires_grad=gradients) for shape in shapes)
    return [replace(like, arguments=ones + like.arguments[len(ones) :])]


def _is_ours(op):
    """Tracing itself opens some ops, such as native_batch_norm, into those of the tables."""
    return op in TABLES or torch._C.DispatchKey.CompositeImplicitAutograd in op.py_kernels


def _is_plain(x):
    return x.layout == torch.strided and x.numel() <= MOST_ELEMENTS and not x.is_complex()


def _usable(info, call):
    """`call` with its ops, if they are all ours and none draws a random number."""
    if not all(map(_is_plain, call.tensors)):
        return None
    trial, state = call.map(torch.clone), torch.get_rng_state()
    try:
        with Dispatched() as seen:
            results = info.op(*trial.arguments, **trial.options)
    except (RuntimeError, TypeError, AssertionError):
        return None
    ops, results = seen.ops - NEUTRAL, tensors_in(results)
    is_ours = ops and all(map(_is_ours, ops)) and results and all(map(_is_plain, results))
    if is_ours and state.equal(torch.get_rng_state()):
        return replace(call, ops=frozenset(ops))
    return None


def _form(call):
    """Calls of one form take much the same path through a translation."""

    def kind(leaf):
        if isinstance(leaf, torch.Tensor):
            return leaf.numel() == 0, leaf.ndim == 0
        return leaf if leaf is None or isinstance(leaf, bool | str) else type(leaf)

    return call.ops, *call.options, *map(kind, tree_leaves((call.arguments, call.options)))


def calls(info, dtype, count, seed, gradients=False):
    """Up to `count` calls, of as many forms as there are."""
    if not info.supports_dtype(dtype, "cpu"):
        return []
    gradients &= info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = info.sample_inputs("cpu", dtype, requires_grad=gradients)
    drawn = [
        Call((sample.input, *sample.args), sample.kwargs, dtype)
        for sample in itertools.islice(samples, MOST_DRAWN)
    ]
    random.Random(f"{seed} {dtype} {gradients}").shuffle(drawn)
    drawn.sort(key=lambda call: not any(x.numel() > 1 for x in call.tensors))
    forms = {}
    for call in (_grid(info, drawn[0], gradients) if drawn else []) + drawn:
        if call := _usable(info, call):
            forms.setdefault(_form(call), []).append(call)
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*forms.values()))
    # A sample's tensors may be views of one another.
    return [call.map(own) for call in itertools.islice(filter(None, in_turn), count)]


def own(x):
    """A copy with the same strides."""
    if not all(x.stride()):
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x)


def refused_calls(info, count, seed):
    """Calls that PyTorch must refuse."""
    if info.error_inputs_func is None:
        return []
    samples = [item.sample_input for item in info.error_inputs("cpu")]
    random.Random(seed).shuffle(samples)
    found = (Call((s.input, *s.args), s.kwargs, None) for s in samples if "out" not in s.kwargs)
    return list(itertools.islice(found, count))


def strided(call):
    """With gaps between the elements, or with the axes in reverse order."""
    turns = itertools.cycle([True, False])

    def spread(x):
        backwards = list(reversed(range(x.ndim)))
        if next(turns) and x.ndim > 1:
            return x.permute(backwards).contiguous().permute(backwards)
        return noncontiguous_like(x)

    return replace(call.map(spread), values="strided")


def _refilled(call, name, values, dtype=None):
    """The layouts stay, so that nothing compiles again."""

    def refill(x):
        is_data = x.dtype == (dtype or call.dtype) and all(x.stride())
        return own(x).copy_(values(x)) if is_data else x

    return replace(call.map(refill), values=name)


def _drawn_from(table, x):
    if x.numel() == len(table):
        return table.view(x.shape)
    return table[torch.randint(len(table), x.shape)]


def _sprinkled(x, value):
    return x.masked_fill(torch.rand(x.shape) < 1.5 / max(x.numel(), 3), value)


def misindexed(call, index):
    """With `index` at one place in each tensor of integers, where the data are floats."""
    return _refilled(call, "index", lambda x: _with_first(x, index), torch.int64)


def _with_first(x, value):
    return x.masked_fill(torch.arange(x.numel()).view(x.shape) == 0, value)


def harder(call, with_nan):
    """`call` on other values."""
    if call.is_pointwise or not call.dtype.is_floating_point:
        table = edges(call.dtype)
        if not with_nan:
            table = table.masked_fill(table.isnan(), 0)
        if not call.dtype.is_floating_point and call.reaches("div", "fmod", "remainder"):
            table = table.masked_fill(table == -1, 1)  # eager traps on the lowest integer over -1
        return [_refilled(call, "edges", lambda x: _drawn_from(table, x)) for _ in range(6)]
    # A sum of values of every size depends on its order, so these come one kind at a time.
    scale = 1e25 if torch.finfo(call.dtype).max > 1e25 else 100
    changes = {
        "inf": lambda x: _sprinkled(x, math.inf),
        "-inf": lambda x: _sprinkled(x, -math.inf),
        "nan": lambda x: _sprinkled(x, math.nan),
        "zeros": lambda x: x.masked_fill(torch.rand(x.shape) < 0.5, 0) * x.sign(),
        "huge": lambda x: x * scale,
        "tiny": lambda x: x / scale,
    }
    return [_refilled(call, name, change) for name, change in changes.items()]
