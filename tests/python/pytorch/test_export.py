"""Exports, run with no PyTorch and held against eager."""

import copy
import os

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from torch import nn

import gradfuse
from gradfuse.pytorch import export, export_decoder

SIZES = {
    "vocab_size": 97,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.1,
}
WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**SIZES, tie_word_embeddings=True),
    "qwen3": lambda: transformers.Qwen3Config(**SIZES),
    "gemma3": lambda: transformers.Gemma3TextConfig(**SIZES, **WINDOWS),
    "opt": lambda: transformers.OPTConfig(**SIZES, ffn_dim=96, init_std=0.1),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=97, n_embd=64, n_layer=2, n_head=2, n_positions=24, initializer_range=0.1
    ),
}
ENDS = [7, 8, 10, 19, 20]


def language_model(name):
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[name]())


def decoded(folder, model):
    """Ours and eager's logits, for a sequence that comes in several parts."""
    decoder, tokens = gradfuse.Decoder(folder, max_length=40), torch.randint(97, (ENDS[-1],))
    ours = np.stack([decoder(tokens[decoder.length : end]) for end in ENDS])
    with torch.no_grad():
        logits = copy.deepcopy(model).float().eval()(tokens[None]).logits[0]
    return ours, logits[[end - 1 for end in ENDS]].numpy()


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_decoder_agrees_with_eager(tmp_path, name):
    model = language_model(name)
    export_decoder(model, tmp_path)
    assert model.training
    assert_allclose(*decoded(tmp_path, model), atol=2e-5)
    text = (tmp_path / "model.gf").read_text()
    assert text.count("softmax(") == 1, "the blocks are one definition"
    stored = gradfuse.load_tensors(tmp_path / "model.safetensors")
    matrices = sum(x.size for x in stored.values() if x.ndim == 2)
    assert matrices == sum(x.numel() for x in model.parameters() if x.ndim == 2)
    if name == "gpt2":  # its table of positions ends before this cache does
        decoder = gradfuse.Decoder(tmp_path, max_length=40)
        decoder([1] * 22)
        with pytest.raises(gradfuse.InvalidError, match="24"):
            decoder([1] * 3)
        assert decoder.length == 22


@pytest.mark.parametrize(
    ("name", "options", "types", "errors"),
    [
        ("gpt2", {"kv_cache": "int4"}, {"bf16", "u4"}, (0.02, 0.15)),
        (
            "llama",
            {"weights": "int8", "activations": "int8", "kv_cache": "int8"},
            {"s8"},
            (0.003, 0.04),
        ),
    ],
)
def test_a_narrow_decoder_is_near_eager(tmp_path, name, options, types, errors):
    model = language_model(name).bfloat16()
    before = copy.deepcopy(model.state_dict())
    export_decoder(model, tmp_path, **options)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert errors[0] < relative_error(*decoded(tmp_path, model)) < errors[1]
    inputs = gradfuse.Decoder(tmp_path)._program.inputs
    large = [port for port in inputs if len(port.shape) > 1 and port.shape[-1] >= 32]
    assert {port.dtype for port in large} == types


@pytest.mark.parametrize("kind", ["global", "local"])
def test_a_model_that_misreads_a_fixed_cache_is_refused(tmp_path, kind):
    """GPT-Neo ends its window at the last slot."""
    sizes = {"vocab_size": 97, "hidden_size": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.GPTNeoConfig(**sizes, attention_types=[[[kind], 1]], window_size=4)
    model = transformers.GPTNeoForCausalLM(config).bfloat16()
    if kind == "local":
        with pytest.raises(gradfuse.UnsupportedError, match="other logits"):
            export_decoder(model, tmp_path)
    else:
        export_decoder(model, tmp_path)
        assert relative_error(*decoded(tmp_path, model)) < 0.02
    assert model.dtype == torch.bfloat16


def test_state_that_a_decoder_would_lose_is_refused(tmp_path):
    peft = pytest.importorskip("peft")
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIZES | {"num_hidden_layers": 1})
    )
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    with pytest.raises(gradfuse.UnsupportedError, match="tokens of its own"):
        export_decoder(peft.get_peft_model(model, prompt), tmp_path)
    model.model.norm.register_buffer("gain", torch.ones(64), persistent=False)
    model.model.norm.register_forward_hook(lambda norm, _, y: y * norm.gain.mul_(2))
    with pytest.raises(gradfuse.UnsupportedError, match=r"state other .* model\.norm\.gain"):
        export_decoder(model, tmp_path)


def test_a_decoder_in_f64_gives_f32(tmp_path):
    model = language_model("gpt2").double()
    export_decoder(model, tmp_path)
    assert_allclose(*decoded(tmp_path, model), atol=2e-5)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_trace_that_fails_prints_nothing(tmp_path, capfd):
    with pytest.raises(gradfuse.UnsupportedError, match="cannot trace"):
        export(Branching(), (torch.ones(3),), tmp_path)
    assert "def forward" not in capfd.readouterr().err


class Memo(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        if not hasattr(self, "table"):
            self.table = torch.arange(3.0)
            self.register_buffer("twice", 2 * self.table)
        self.seen.append(len(x))
        return x * self.table


def test_a_trace_leaves_nothing_on_the_model(tmp_path):
    model = nn.Sequential(Memo())
    export(model, (torch.ones(3),), tmp_path)
    assert not hasattr(model[0], "table") and not model[0].seen and not model.state_dict()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 72), nn.Linear(72, 32)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))) * x.shape[1])


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(50, 32), nn.Linear(32, 50)
        self.head.weight = self.embedding.weight
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, ids):
        self.calls += 1
        hidden = self.blocks(self.embedding(ids))
        return {"logits": self.head(hidden), "mean": hidden.mean(1)}


def exported(model, folder, **options):
    shapes = {"ids": {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=30)}}
    export(model, (torch.randint(50, (2, 3)),), folder, dynamic_shapes=shapes, **options)
    program = gradfuse.Graph.load(folder / "model.gf").compile()
    return program, program.load_inputs(folder / "model.safetensors")


def test_an_export_has_symbols_state_and_checks(tmp_path):
    model = Network()
    program, stored = exported(model, tmp_path)
    assert program.symbols == ("batch", "length")
    assert len(stored) == len(list(model.parameters())) + 1
    assert (tmp_path / "model.gf").read_text().count("gelu(") == 1
    for shape in [(1, 1), (5, 9)]:
        ids = torch.randint(50, shape)
        outputs = program.run(stored | {"ids": ids})
        for name, expected in model(ids).items():
            assert_allclose(outputs[name], expected.detach(), atol=1e-4, rtol=1e-4)
    assert stored["calls"] == 2
    with pytest.raises(gradfuse.InvalidError, match="embedding"):
        program.run(stored | {"ids": torch.tensor([[50]])})
    with pytest.raises(gradfuse.InvalidError, match="length = 31"):
        program.run(stored | {"ids": torch.zeros(1, 31, dtype=torch.int64)})


@pytest.mark.parametrize(("weights", "peak"), [("int8", -128), ("int4", -8)])
def test_scales_beat_those_of_the_largest_magnitude(tmp_path, weights, peak):
    layer, identity = nn.Linear(256, 64, bias=False), torch.eye(256)
    weight = nn.init.normal_(layer.weight).detach()
    weight[0] = 0
    export(layer, identity, tmp_path, weights=weights)
    program = gradfuse.Graph.load(tmp_path / "model.gf").compile()
    ours = program.run(program.load_inputs(tmp_path / "model.safetensors") | {"input": identity})
    groups = weight.view(-1, 32)
    scales = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / peak
    plain = (groups / scales).nan_to_num().round().clamp(peak, -peak - 1) * scales
    error = relative_error(ours["output"].T, weight.numpy())
    assert error < 0.97 * relative_error(plain.numpy(), groups.numpy())


@pytest.mark.parametrize("weights", ["int4", "nf4"])
def test_a_compiled_model_keeps_its_codes(tmp_path, weights):
    model, x = nn.Sequential(Block(), Block()), torch.randn(2, 3, 32)
    plain = copy.deepcopy(model)
    export(gradfuse.compile(model, weights=weights), (x,), tmp_path)
    plain.load_state_dict(model.state_dict())
    program = gradfuse.Graph.load(tmp_path / "model.gf").compile()
    stored = program.load_inputs(tmp_path / "model.safetensors")
    assert stored["1.down.weight.codes"].dtype == "u4"
    assert_allclose(program.run(stored | {"input": x})["output"], plain(x).detach(), atol=1e-5)


class Branches(nn.Module):
    def forward(self, x, y):
        return x.sum() if x.shape[0] > y.shape[0] else y.sum()


def test_sizes_that_would_take_another_branch_are_refused(tmp_path):
    shapes = [{0: torch.export.Dim.AUTO}] * 2
    export(Branches(), (torch.ones(5), torch.ones(3)), tmp_path, dynamic_shapes=shapes)
    program = gradfuse.Graph.load(tmp_path / "model.gf").compile()
    assert program(torch.ones(9), torch.ones(8)) == 9
    with pytest.raises(gradfuse.InvalidError, match="x_0 = 8"):
        program(torch.ones(8), torch.ones(9))


class Unfit(nn.Module):
    def forward(self, x):
        return torch.linalg.qr(x)[0] + torch.rand_like(x)


def test_a_failure_says_why_and_keeps_the_earlier_export(tmp_path, monkeypatch):
    def files():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    x = torch.ones(3, 3)
    export(nn.Linear(3, 2), (x,), tmp_path)
    before = files()
    with pytest.raises(gradfuse.UnsupportedError, match=r"(?s)linalg_qr.*test_export.py:\d+.*rand"):
        export(Unfit(), (x,), tmp_path)
    with pytest.raises(gradfuse.UnsupportedError, match="causal language model"):
        export_decoder(Unfit(), tmp_path)
    with pytest.raises(gradfuse.InvalidError, match="int3"):
        export(Unfit(), (x,), tmp_path, weights="int3")

    def failing(real):
        def call(*arguments):
            if real is os_fsync or str(arguments[-1]).endswith(".safetensors"):
                raise OSError(28, "No space left on device")
            return real(*arguments)

        return call

    os_fsync = os.fsync
    for owner, name in [(os, "fsync"), (type(tmp_path), "replace")]:
        with monkeypatch.context() as patch, pytest.raises(gradfuse.FileError, match="No space"):
            patch.setattr(owner, name, failing(getattr(owner, name)))
            export(nn.Linear(3, 4), (x,), tmp_path)
        assert files() == before
