"""transformers' generate after gradfuse.compile(): one program, and eager's tokens and caches."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import transformers
from test_export import CONFIGS, SIZES, language_model

import gradfuse
from gradfuse.pytorch import Explanation

EVERYTHING = {"output_logits": True, "return_dict_in_generate": True}
SETTINGS = {"max_new_tokens": 6, "min_new_tokens": 6, "pad_token_id": 0, **EVERYTHING}


def pair(name="llama", **options):
    eager, record = language_model(name).eval(), Explanation()
    return gradfuse.compile(copy.deepcopy(eager), record=record, **options), eager, record


def prompts(batch=3, length=9):
    ids = torch.randint(3, 97, (batch, length))
    mask = torch.arange(length) >= 2 * torch.arange(batch)[:, None]
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


def generated(model, batch, **settings):
    torch.manual_seed(1)
    return model.generate(**batch, **SETTINGS | settings)


def cache_of(output):
    return output.get("cache") or output.get("past_key_values")


def assert_same(model, eager, batch, **settings):
    ours, theirs = (generated(each, batch, **settings) for each in (model, eager))
    assert torch.equal(ours.sequences, theirs.sequences)
    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-4, rtol=1e-4)
    return ours, theirs


def assert_same_cache(ours, theirs):
    assert type(ours) is type(theirs) and ours.get_seq_length() == theirs.get_seq_length()
    for mine, other in zip(ours.layers, theirs.layers, strict=True):
        first_rows = [(layer.keys[0], layer.values[0]) for layer in (mine, other)]  # are unpadded
        torch.testing.assert_close(*first_rows, atol=1e-4, rtol=1e-4)
        assert type(mine) is type(other)


@pytest.fixture(scope="module")
def shared():
    return pair()


@pytest.mark.parametrize("name", ["gemma3", "gpt2"])
def test_each_way_to_generate_is_one_program(name):
    model, eager, record = pair(name)
    ways = {}, {"cache_implementation": "static"}, {"do_sample": True}, {"num_beams": 2}
    for settings in ways:
        ours, theirs = assert_same(model, eager, prompts(), **settings)
        assert_same_cache(cache_of(ours), cache_of(theirs))
    assert len(record.programs) == 1 and not record.fallbacks


@pytest.mark.long
def test_rotary_scaling_changes_with_the_length():
    factors = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    lengths = {"max_position_embeddings": 64, "original_max_position_embeddings": 12}
    config = transformers.Phi3Config(
        **SIZES | {"head_dim": 16}, **lengths, rope_parameters=factors, pad_token_id=0
    )
    eager = transformers.Phi3ForCausalLM(config).eval()
    model = gradfuse.compile(copy.deepcopy(eager))
    with torch.compiler.set_stance("force_eager"):  # for the one pass that fills a new cache
        assert_same(model, eager, prompts())


def test_a_cache_grows_is_copied_and_is_used_again(shared):
    model, eager, record = shared
    batch = prompts(1, 5)
    outputs = assert_same(model, eager, batch, max_new_tokens=270, min_new_tokens=270)
    ids = torch.cat([outputs[0].sequences, batch["input_ids"]], 1)
    expected = generated(eager, {"input_ids": ids}).logits
    held = cache_of(outputs[0])
    for cache in pickle.loads(pickle.dumps(held)), copy.deepcopy(held), held, cache_of(outputs[1]):
        ours = generated(model, {"input_ids": ids}, past_key_values=cache).logits
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)
    assert len(record.programs) == 1 and not record.fallbacks


def test_a_dropped_cache_is_freed_at_once(shared):
    gc.disable()
    try:
        layer = weakref.ref(cache_of(generated(shared[0], prompts())).layers[0])
        assert layer() is None
    finally:
        gc.enable()


def test_guesses_from_the_prompt_are_taken_back(shared):
    ids = torch.randint(3, 97, (1, 4)).repeat(1, 3)
    assert_same(*shared[:2], {"input_ids": ids}, prompt_lookup_num_tokens=3)


def test_every_edit_of_the_model_is_seen():
    model, eager, record = pair()
    batch, other = prompts(), torch.randn(64, 96) / 10

    def edit(change):
        for each in model, eager:
            change(each.model)
        assert_same(model, eager, batch)

    edit(lambda m: None)
    edit(lambda m: m.layers[0].mlp.up_proj.weight.data[5, 7].fill_(9))
    edit(lambda m: setattr(m.layers[1].mlp.down_proj.weight, "data", other.clone()))
    assert len(record.programs) == 1
    edit(lambda m: setattr(m.layers[1].self_attn, "scaling", 2.0))
    assert len(record.programs) == 2 and not record.fallbacks
    edit(lambda m: m.norm.register_forward_hook(lambda module, inputs, y: -y))
    assert "forward hook" in record.fallbacks[0].reason


@torch.no_grad()
def test_a_loop_of_ones_own_and_its_errors():
    model, eager, _ = pair()
    caches = [transformers.StaticCache(eager.config, max_cache_len=6) for _ in range(2)]
    for count in 3, 1, 1:
        ids = torch.randint(97, (2, count))
        pairs = zip((model, eager), caches, strict=True)
        torch.testing.assert_close(*(m(ids, past_key_values=c).logits for m, c in pairs))
    with pytest.raises(IndexError):
        model(ids + 97, past_key_values=caches[0])
    assert_same_cache(*caches)
    with pytest.raises((IndexError, RuntimeError)):
        model(ids.repeat(1, 2), past_key_values=caches[0])


def error_of(model, reference):
    """Of the logits of several steps, against one pass of `reference` over the same tokens."""
    ours = generated(model, prompts(1, 9))
    with torch.no_grad():
        expected = reference(ours.sequences).logits[0, 8:-1]
    return float((torch.cat(ours.logits) - expected).norm() / expected.norm()), cache_of(ours)


@pytest.mark.parametrize(("format", "errors"), [("int8", (5e-4, 0.02)), ("int4", (0.02, 0.25))])
def test_a_quantised_cache(format, errors):
    model, eager, record = pair(kv_cache=format)
    error, cache = error_of(model, eager)
    assert errors[0] < error < errors[1]
    codes = {port.dtype for port in record.programs[0].program.inputs if ".codes" in port.name}
    assert codes == {"s8" if format == "int8" else "u4"}
    assert cache.layers[0].keys.shape == (1, 2, 14, 32)


def test_quantised_activations_are_the_same_in_every_call():
    model, eager, record = pair(weights="int8", activations="int8")
    eager.load_state_dict(model.state_dict())
    assert 1e-3 < error_of(model, eager)[0] < 0.05
    assert record.programs[0].text.count("fake_quantize(") == 7
    layer, x = model.model.layers[0].mlp.up_proj, torch.randn(5, 64, requires_grad=True)
    groups = x.detach().view(5, 2, 32)
    step = groups.abs().amax(-1, keepdim=True) / 127
    rounded = ((groups / step).round() * step).view(5, 64)
    for run in layer, torch.compile(layer, backend="gradfuse"):
        y = run(x)
        torch.testing.assert_close(y, rounded @ layer.weight.dequantize().T)
        (gradient,) = torch.autograd.grad(y.sum(), x)
        torch.testing.assert_close(gradient[0], layer.weight.dequantize().sum(0))


def test_a_fault_of_the_users_options_is_raised():
    with pytest.raises(gradfuse.InvalidError, match="no_such_rule"):
        generated(pair(disable="no_such_rule")[0], prompts())


def test_formats_that_cannot_apply_are_named():
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS["llama"]())
    with pytest.raises(gradfuse.InvalidError, match="give weights"):
        gradfuse.compile(model, activations="int8")
    with pytest.raises(gradfuse.InvalidError, match="int4"):
        gradfuse.compile(model, kv_cache="int2")
    encoder = transformers.BertModel(transformers.BertConfig(**SIZES))
    with pytest.raises(gradfuse.UnsupportedError, match="causal language model"):
        gradfuse.compile(encoder, kv_cache="int8")
