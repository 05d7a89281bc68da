"""gradfuse.compile(): one trace for all blocks, and a module that stays an ordinary one."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from support import assert_same_step, step
from torch import nn

import gradfuse
from gradfuse.pytorch import Explanation

CLASSES = 520


def tokens(batch, length):
    ids = torch.randint(CLASSES, (batch, length))
    return {"input_ids": ids, "labels": ids.masked_fill(ids % 3 == 0, -100)}


def compile_copy(model, **options):
    record = Explanation()
    return gradfuse.compile(copy.deepcopy(model), record=record, **options), record


def kinds(record):
    assert not record.fallbacks
    return sorted(graph.kind for graph in record.graphs)


class Block(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def forward(self, x):
        return x + self.layer(x).tanh()


def test_a_language_model_is_traced_once():
    config = transformers.LlamaConfig(
        vocab_size=CLASSES,
        hidden_size=32,
        intermediate_size=40,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    eager = transformers.LlamaForCausalLM(config)
    model, record = compile_copy(eager)
    for shape in (4, 4), (3, 8), (2, 33):  # by default each of these fills a KV cache
        batch = tokens(*shape)
        assert_same_step(step(model, model, batch), step(eager, eager, batch))
    assert kinds(record) == ["backward"] * 2 + ["forward"] * 2  # a block, and the loss
    assert model.state_dict().keys() == eager.state_dict().keys()


def test_a_frozen_embedding_costs_no_second_trace():
    eager = nn.Sequential(nn.Embedding(9, 8).requires_grad_(False), Block(), Block(), Block())
    model, record = compile_copy(eager)
    ids = torch.randint(9, (2, 5))
    for each in model, eager:
        each(ids).square().sum().backward()
    torch.testing.assert_close(model[1].layer.weight.grad, eager[1].layer.weight.grad)
    assert kinds(record) == ["backward", "forward"]


@torch.no_grad()
def test_it_stays_an_ordinary_module():
    eager, x = nn.Sequential(Block(), Block(), Block()), torch.randn(2, 5, 8)
    model, record = compile_copy(eager)
    assert inspect.signature(model[0].forward) == inspect.signature(eager[0].forward)
    assert b"gradfuse" not in pickle.dumps(model)
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    before = model(x)
    for each in model, eager:
        each[1].layer.weight.data += 1  # as a merge does, unseen by autograd
    torch.testing.assert_close(model(x), eager(x))
    for twin in twins:
        torch.testing.assert_close(twin(x), before)
    assert kinds(record) == ["inference"]

    for each in model, eager:
        each[2].layer.register_forward_hook(lambda module, inputs, y: -y)
        each[1].register_forward_pre_hook(lambda module, inputs: 2 * inputs[0])
    torch.testing.assert_close(model(x), eager(x))
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), eager(x))


@torch.no_grad()
def test_a_model_with_no_blocks_is_compiled_whole():
    eager = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
    model, record = compile_copy(eager)
    for x in torch.randn(2, 5, 8), torch.randn(3, 7, 8):
        torch.testing.assert_close(model(x), eager(x))
    assert kinds(record) == ["inference"]
    assert record.programs[0].ops.count("aten.addmm.default") == 2


class Cache:
    def __init__(self, factor):
        self.factor, self.written = factor, []

    def get_seq_length(self):
        return len(self.written)

    def update(self, keys, values, position):
        self.written.append(position)
        return keys * self.factor, values


class Writer(Block):
    def __init__(self, position, peeks):
        super().__init__()
        self.position, self.peeks = position, peeks

    def forward(self, x, cache):
        keys, values = cache.update(self.layer(x), x, self.position)
        return keys + values + (cache.get_seq_length() if self.peeks else 0)


@pytest.mark.parametrize(("factor", "peeks"), [(1, False), (2, False), (1, True)])
@torch.no_grad()
def test_a_cache_sees_what_it_would_in_eager(factor, peeks):
    eager = nn.ModuleList(Writer(position, peeks) for position in range(3))
    model, record = compile_copy(eager)
    results = []
    for blocks in model, eager:
        x, cache = torch.ones(2, 5, 8), Cache(factor)
        for block in [*blocks, *blocks]:
            x = block(x, cache)
        results.append((x, cache.written))
    torch.testing.assert_close(*results)
    assert peeks or len(record.programs) == 1


def test_bad_arguments():
    with pytest.raises(gradfuse.InvalidError, match=r"expects a torch\.nn\.Module"):
        gradfuse.compile(torch.sin)
    with pytest.raises(gradfuse.InvalidError, match="colour"):
        gradfuse.compile(Block(), colour=1)
    with pytest.raises(gradfuse.InvalidError, match="int3"):
        gradfuse.compile(Block(), weights="int3")
