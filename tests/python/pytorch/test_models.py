"""Whole training steps against eager PyTorch."""

import math

import families
import pytest
import torch
import transformers
from packaging.version import Version
from support import assert_same_step, compiled, saved_shapes, step

import gradfuse

TEXT_MODELS = [
    *((family, kind) for family in ("gpt2", "llama", "bert") for kind in ("eager", "sdpa")),
    ("gemma2", "eager"),
    ("t5", "eager"),
    ("multihead", "eager"),
    ("multihead", "sdpa"),
    ("encoder", "sdpa"),
]
CONVOLUTIONAL_MODELS = [
    ("vit", "sdpa"),
    ("whisper", "sdpa"),
    pytest.param("clip", "sdpa", marks=pytest.mark.long),
    *(pytest.param(family, "eager", marks=pytest.mark.long) for family in ("vit", "swin", "mamba")),
]


@pytest.mark.parametrize(("family", "attention"), TEXT_MODELS + CONVOLUTIONAL_MODELS)
def test_step_matches_eager(family, attention):
    model, batch = families.build(family, attention)
    fast, record = compiled(model)
    assert_same_step(step(model, fast, batch), step(model, model, batch))
    assert [len(graph.programs) for graph in record.graphs] == [1, 1]
    assert not record.fallbacks


@pytest.mark.long
@pytest.mark.parametrize("family", ["wav2vec2", "longformer"])
def test_step_with_graph_breaks_matches_eager(family):
    model, batch = families.build(family)
    fast, record = compiled(model)
    assert_same_step(step(model, fast, batch), step(model, model, batch))
    assert not record.fallbacks


@pytest.mark.skipif(
    Version(transformers.__version__) < Version("5.27"),
    reason="the backward pass of its experts may not be traceable",
)
@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "deepseek_v3", "gpt_oss"])
def test_a_mixture_of_experts_matches_eager(family):
    model, batch = families.build(family)
    expected = step(model, model, batch)
    fast, record = compiled(model)
    assert_same_step(step(model, fast, batch), expected)
    assert [len(graph.programs) for graph in record.graphs] == [1, 1]
    assert not record.fallbacks


@pytest.mark.parametrize(
    ("family", "attention"), [("gpt2", "sdpa"), ("t5", "eager"), ("gemma2", "eager")]
)
def test_scores_are_neither_saved_nor_stored(family, attention):
    length = 2003
    model, _ = families.build(family, attention, dropout=0.1)
    batch = families.tokens(length)
    fast, record = compiled(model)
    shapes = saved_shapes(lambda: fast(**batch)["loss"].backward())
    assert shapes
    assert [shape for shape in shapes if math.prod(shape) >= length**2] == []
    assert not record.fallbacks
    for fused in record.programs:
        assert fused.program.workspace_bytes(threads=1) < 4 * length**2


def test_inference():
    model, batch = families.build("llama", "sdpa")
    fast, record = compiled(model.eval())
    with torch.inference_mode():
        torch.testing.assert_close(fast(**batch).logits, model(**batch).logits)
    assert [graph.kind for graph in record.graphs] == ["inference"]
    assert not record.fallbacks


@pytest.mark.parametrize(("family", "attention"), [("llama", "sdpa"), ("bert", "eager")])
def test_autocast(family, attention):
    model, batch = families.build(family, attention)
    fast, record = compiled(model)
    steps = [step(model, torch.autocast("cpu")(run), batch) for run in (fast, model)]
    assert_same_step(*steps, tolerance=3e-2)
    assert not record.fallbacks
    assert all("bf16" in fused.text for fused in record.programs)


def enable_checkpointing(model):
    """Newer releases of transformers have renamed the method."""
    getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()


@pytest.mark.long
def test_checkpointing_saves_less_and_keeps_the_masks():
    model, batch = families.build("gpt2", "sdpa", dropout=0.3)
    steps, saved = [], []
    for checkpointing in (False, True):
        if checkpointing:
            enable_checkpointing(model)
        torch.compiler.reset()
        fast, record = compiled(model)
        torch.manual_seed(1)
        steps.append(step(model, fast, batch))
        saved.append(len(saved_shapes(lambda fast=fast: fast(**batch))))
        assert not record.fallbacks
    assert_same_step(*steps)
    assert saved[1] < saved[0]


def test_checkpoints_do_not_save_the_bias_that_they_share():
    model, batch = families.build("t5")
    enable_checkpointing(model)
    for module in model.modules():
        if type(module).__name__ == "T5Attention":
            module.gradient_checkpointing = False
    fast, record = compiled(model)
    assert_same_step(step(model, fast, batch), step(model, model, batch))
    assert len(record.graphs) == 2
    assert [shape for shape in saved_shapes(lambda: fast(**batch)) if shape.count(19) > 1] == []


def test_gradients_accumulate():
    model, batch = families.build("encoder")
    fast, _ = compiled(model)
    batches = [batch, families.sequences(), families.sequences()]

    def accumulate(run):
        model.zero_grad()
        first, second = (run(**batch)["loss"] for batch in batches[:2])  # both alive at once
        first.backward(retain_graph=True)
        (first + second).backward()
        run(**batches[2])["loss"].backward()
        return first.detach(), {name: p.grad for name, p in model.named_parameters()}

    assert_same_step(accumulate(fast), accumulate(model))


@pytest.mark.parametrize(
    ("family", "attention", "padded"),
    [pytest.param("gpt2", "eager", False, marks=pytest.mark.long), ("llama", "sdpa", True)],
)
def test_a_new_length_needs_no_compile(family, attention, padded):
    model, _ = families.build(family, attention)
    cache = gradfuse.Cache()
    fast, record = compiled(model, dynamic=True, cache=cache)
    counts = set()
    for length in (19, 7, 33):
        batch = families.tokens(length, padded)
        assert_same_step(step(model, fast, batch), step(model, model, batch))
        counts.add((len(record.graphs), cache.info().misses))
    assert counts == {(2, 2)}
    assert not record.fallbacks
