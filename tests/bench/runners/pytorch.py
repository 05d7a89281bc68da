"""PyTorch, eager or through Inductor."""

import torch
from torch.nn import functional
from workloads import Attention, Convolutions, Decode, Layer, Lines, Matmul, Mlp, Stream

from . import Job


def version():
    return torch.__version__


def dtype_of(work):
    return torch.bfloat16 if getattr(work, "dtype", "") == "bf16" else torch.float32


def attend(q, k, v, mask=None, *, dropout=0.0, causal=False, keep=None):
    if keep is not None:
        weights = torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, -1)
        return (weights * keep / (1 - dropout)) @ v
    grouped = q.shape[1] != k.shape[1]
    return functional.scaled_dot_product_attention(
        q, k, v, mask, dropout, causal, enable_gqa=grouped
    )


# Each of these gives a function of the tensors, and the names of those that are trained.


def matmul(work, _):
    y = torch.empty(work.m, work.n, dtype=dtype_of(work))
    flip_a, flip_b = (letter == "t" for letter in work.form)
    return lambda a, b: torch.mm(a.T if flip_a else a, b.T if flip_b else b, out=y), []


def mlp(*_):
    def function(x, w1, b1, w2, b2):
        return functional.linear(functional.gelu(functional.linear(x, w1, b1)), w2, b2)

    return function, ["x", "w1", "b1", "w2", "b2"]


def attention(work, keep):
    def function(q, k, v, mask=None):
        return attend(q, k, v, mask, dropout=work.dropout, causal=work.mask == "causal", keep=keep)

    return function, work.trained if work.step else []


PARAMETERS = ["wq", "wk", "wv", "wo", "bq", "bk", "bv", "bo"]


def layer(work, keep):
    def function(x, wq, wk, wv, wo, bq, bk, bv, bo):
        q, k, v = (
            functional.linear(x, w.T, b).unflatten(2, (work.heads, -1)).transpose(1, 2)
            for w, b in [(wq, bq), (wk, bk), (wv, bv)]
        )
        heads = attend(q, k, v, dropout=work.dropout, keep=keep)
        return functional.linear(heads.transpose(1, 2).flatten(2), wo.T, bo)

    return function, ["x", *PARAMETERS]


def stream(work, _):
    axes = {"row_sums": 1, "column_sums": 0, "total": None}
    return lambda a, b=None: a + b if work.kind == "add" else a.sum(axes[work.kind]), []


def lines(work, _):
    functions = {
        "cumsum": lambda a: a.cumsum(-1),
        "sort": lambda a: a.sort().values,
        "topk": lambda a: a.topk(work.k).values,
    }
    return functions[work.kind], []


def convolutions(work, _):
    convolve = functional.conv1d if len(work.image) == 3 else functional.conv2d

    def function(x, **given):
        y = x.movedim(-1, 1) if work.channels_last else x
        for i, (_, _, stride, padding) in enumerate(work.layers):
            y = convolve(y, given[f"w{i}"], given[f"b{i}"], stride, padding, 1, work.groups)
            y = y[..., :-padding] if work.depthwise else y
            y = functional.gelu(y) if work.gelu else y
        return y.movedim(1, -1) if work.channels_last else y

    return function, work.trained


BUILDERS = {
    Convolutions: convolutions,
    Matmul: matmul,
    Mlp: mlp,
    Attention: attention,
    Layer: layer,
    Decode: lambda *_: (lambda q, k, v: attend(q, k, v), []),
    Stream: stream,
    Lines: lines,
}


def to_tensor(array, dtype):
    """In PyTorch's own aligned memory, with the same strides."""
    source = torch.from_numpy(array)
    return torch.empty_strided(source.shape, source.stride(), dtype=dtype).copy_(source)


def compiled(function):
    from torch._inductor import cpu_vec_isa

    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector ISA, and would be unfairly slow")
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


class Function(Job):
    def __init__(self, entry, inputs):
        work, keep = entry.workload, None
        if entry.given_mask:
            from graphs import dropout_mask

            keep = torch.from_numpy(dropout_mask(work))
        if isinstance(work, Layer):
            inputs |= dict(zip(PARAMETERS, work.unpack(inputs.pop("weights")), strict=True))
        self.tensors = {name: to_tensor(array, dtype_of(work)) for name, array in inputs.items()}
        self.gradient = self.tensors.pop("d_y", None)
        function, self.names = BUILDERS[type(work)](work, keep)
        self.function = compiled(function) if entry.runner == "inductor" else function
        self.trained = [self.tensors[name].requires_grad_() for name in self.names]

    def run(self):
        y = self.function(**self.tensors)
        return y, torch.autograd.grad(y, self.trained, self.gradient) if self.trained else ()

    def outputs(self):
        y, gradients = self.run()
        found = {"y": y} | {f"d_{name}": g for name, g in zip(self.names, gradients, strict=True)}
        if "wq" in self.names:
            found["d_weights"] = torch.cat(
                [found.pop(f"d_{name}").flatten() for name in PARAMETERS]
            )
        return {name: tensor.detach().float().numpy() for name, tensor in found.items()}


def prepare(entry, inputs, threads):
    torch.set_num_threads(threads)
    return Function(entry, inputs)
