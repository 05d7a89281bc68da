"""gradfuse.compile() under the libraries that fine-tune, and on other families of models.

`./dev test-integrations` runs these, outside CI.
"""

import copy
import subprocess
import sys

import families
import pytest
import torch
import transformers
from support import assert_same_step, compiled, step
from test_compile import CLASSES, compile_copy, tokens
from torch import distributed, nn

import gradfuse
from gradfuse.pytorch import Explanation

peft = pytest.importorskip("peft")

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {
    "vocab_size": CLASSES,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def llama(**settings):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES | settings))


def with_lora(model):
    torch.manual_seed(0)
    settings = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False}
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings))


def learned(model):
    return {name: value for name, value in model.named_parameters() if value.requires_grad}


def training(folder, **settings):
    common = {"max_steps": 4, "per_device_train_batch_size": 2, "save_steps": 2, "optim": "sgd"}
    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "learning_rate": 0.1}
    return {"output_dir": folder} | common | quiet | settings


def trainer(model, folder, **settings):
    torch.manual_seed(0)
    rows = [{k: v[0] for k, v in tokens(1, 12).items()} | {"unused": "text"} for _ in range(16)]
    arguments = transformers.TrainingArguments(**training(folder, **settings))
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:4])


@pytest.mark.parametrize(
    "settings",
    [{"gradient_accumulation_steps": 2}, {"gradient_checkpointing": True}, {"bf16": True}],
    ids=str,
)
def test_trainer(tmp_path, settings):
    record, tolerance = Explanation(), 1e-2 if "bf16" in settings else 1e-5
    models = with_lora(gradfuse.compile(llama(), record=record)), with_lora(llama())
    losses = [trainer(each, tmp_path, **settings).train().training_loss for each in models]
    assert losses[0] == pytest.approx(losses[1], rel=tolerance / 10)
    torch.testing.assert_close(*map(learned, models), rtol=0, atol=tolerance)
    assert (len(record.programs), record.fallbacks) == (4, [])


@pytest.mark.parametrize("weights", [None, "int4"])
def test_resuming_merging_and_saving(tmp_path, weights):
    first, second = (gradfuse.compile(with_lora(llama()), weights=weights) for _ in range(2))
    trainer(first, tmp_path).train()
    resumed = trainer(second, tmp_path)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(learned(first), learned(second))

    expected = torch.from_numpy(resumed.predict(resumed.eval_dataset).predictions)
    ids = torch.stack([row["input_ids"] for row in resumed.eval_dataset])
    merged = second.merge_and_unload()
    merged.save_pretrained(tmp_path / "merged")
    with torch.no_grad():
        for model in merged, type(merged).from_pretrained(tmp_path / "merged"):
            torch.testing.assert_close(model(ids).logits, expected)


def test_a_quantised_model_is_saved_and_takes_adapters_later(tmp_path):
    model = gradfuse.compile(llama(), weights="nf4")
    model.save_pretrained(tmp_path)
    ours, theirs = with_lora(model), with_lora(type(model).from_pretrained(tmp_path))
    batch = tokens(2, 9)
    assert_same_step(step(ours, ours, batch), step(theirs, theirs, batch))
    settings = {"input_ids": batch["input_ids"], "max_new_tokens": 4}
    assert torch.equal(ours.generate(**settings), theirs.generate(**settings))


def test_sft_trainer(tmp_path):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    rows = datasets.Dataset.from_list([{"text": "one more " * n} for n in range(2, 10)])
    record, losses = Explanation(), []
    for is_compiled in True, False:
        model = with_lora(llama(vocab_size=len(tokenizer)))
        model = gradfuse.compile(model, record=record) if is_compiled else model
        arguments = trl.SFTConfig(**training(tmp_path, bf16=False))
        run = trl.SFTTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
        losses.append(run.train().training_loss)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert record.programs
    assert not record.fallbacks


@pytest.mark.parametrize("finds_unused", [False, True])
def test_data_parallel(tmp_path, monkeypatch, finds_unused):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model, eager = gradfuse.compile(with_lora(llama()), weights="int8"), with_lora(llama())
        eager.load_state_dict(model.state_dict())
        parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=finds_unused)
        for batch in tokens(2, 9), tokens(2, 12):
            assert_same_step(step(model, parallel, batch), step(eager, eager, batch))
        for each in parallel, eager:
            each.zero_grad()
            each(batch["input_ids"]).logits.square().mean().backward()
        gradients = ([p.grad for p in learned(each).values()] for each in (model, eager))
        torch.testing.assert_close(*gradients)
        assert "plain" not in {getattr(p, "format", None) for p in model.parameters()}
    finally:
        distributed.destroy_process_group()


def test_hidden_states_and_attentions():
    eager = llama(attn_implementation="eager")
    model, batch = compile_copy(eager)[0], tokens(2, 9)
    model(**batch)
    ours, theirs = (
        each(**batch, output_hidden_states=True, output_attentions=True) for each in (model, eager)
    )
    torch.testing.assert_close(ours.hidden_states, theirs.hidden_states)
    torch.testing.assert_close(ours.attentions, theirs.attentions)


# With the most traces that each may take, of blocks and of the loss. A hook collects Mixtral's
# router logits, in a list on whose length each block's trace depends.
FAMILIES = {"gpt2": 2, "gemma2": 3, "bert": 2, "t5": 5, "qwen3_moe": 2, "mixtral": 5, "vit": 1}


@pytest.mark.parametrize("family", FAMILIES)
def test_families(monkeypatch, family):
    monkeypatch.setattr(families, "VOCABULARY", CLASSES)
    small, batch = families.build(family, "eager" if family == "gemma2" else "sdpa")
    settings = small.config.to_dict() | {"vocab_size": CLASSES, "use_cache": family != "t5"}
    for depth in {"n_layer", "num_layers", "num_decoder_layers", "num_hidden_layers"} & {*settings}:
        settings[depth] = 4
    settings.pop("layer_types", None)
    config = type(small.config)(**settings, attn_implementation=small.config._attn_implementation)
    eager = type(small)(config)
    model, record = compile_copy(eager)
    assert_same_step(step(model, model, batch), step(eager, eager, batch))
    if "input_ids" in batch:  # a new batch and length
        batch = {
            k: torch.cat([v, v])[:3, 3:].clone() if v is not True else v for k, v in batch.items()
        }
        assert_same_step(step(model, model, batch), step(eager, eager, batch))
    assert not record.fallbacks
    assert 0 < sum(graph.kind == "forward" for graph in record.graphs) <= FAMILIES[family]


def test_an_encoder_and_a_decoder_with_a_cache():
    eager, batch = families.build("t5", "sdpa")
    eager = type(eager)(type(eager.config)(**eager.config.to_dict() | {"num_decoder_layers": 2}))
    model, record = compile_copy(eager)
    batch["use_cache"] = True
    assert_same_step(step(model, model, batch), step(eager, eager, batch))
    assert not record.fallbacks
    settings = {"input_ids": batch["input_ids"], "max_new_tokens": 3, "use_cache": True}
    assert torch.equal(model.generate(**settings), eager.generate(**settings))


def test_a_checkpoint_keeps_what_hooks_collect():
    config = transformers.MixtralConfig(**SIZES | {"num_hidden_layers": 2}, num_local_experts=4)
    eager = transformers.MixtralForCausalLM(config)
    eager.gradient_checkpointing_enable()
    model, batch = compile_copy(eager)[0], tokens(2, 9) | {"output_router_logits": True}
    assert_same_step(step(model, model, batch), step(eager, eager, batch))


def assert_compiles_alike(eager):
    model, record = compile_copy(eager)
    batch = tokens(2, 9)
    assert_same_step(step(model, model, batch), step(eager, eager, batch))
    assert (len(record.programs), record.fallbacks) == (4, [])


@pytest.mark.parametrize("kind", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"])
def test_torchao(kind):
    quantization, eager = pytest.importorskip("torchao.quantization"), llama()
    quantization.quantize_(eager.model.layers, getattr(quantization, kind)())
    if kind == "Int8WeightOnlyConfig":
        assert_compiles_alike(with_lora(eager))
        return
    (model, record), ids = compile_copy(eager), tokens(2, 19)["input_ids"]
    with torch.no_grad():
        ours, theirs = model(ids).logits, eager(ids).logits
        layer, x = eager.model.layers[0].mlp.up_proj, torch.randn(38, 64)
        torch.testing.assert_close(compiled(layer)[0](x), layer(x), atol=1e-6, rtol=0)
    # A row's largest value lies on a tie, so a last bit moves it a step, in eager too. Only a layer
    # on the same input agrees exactly.
    assert (ours - theirs).norm() < theirs.norm() / 127
    assert (len(record.programs), record.fallbacks) == (1, [])


@pytest.mark.parametrize(("kind", "is_nested"), [("nf4", True), ("fp4", False)])
def test_bitsandbytes(tmp_path, kind, is_nested):
    pytest.importorskip("bitsandbytes")
    llama(intermediate_size=96).save_pretrained(tmp_path)
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=is_nested
    )
    model = transformers.LlamaForCausalLM.from_pretrained(tmp_path, quantization_config=config)
    assert_compiles_alike(with_lora(model).train())


@pytest.mark.parametrize("is_tiled", [False, True])
def test_bitsandbytes_gemv(is_tiled):
    functional = pytest.importorskip("bitsandbytes.functional")
    codes, state = functional.quantize_4bit(torch.randn(64, 128), quant_type="nf4")
    x, weight = torch.randn(3, 128), functional.dequantize_4bit(codes, state)
    if is_tiled:
        codes, state = functional._convert_weight_packed_for_cpu(codes, copy.deepcopy(state))
    fast, record = compiled(lambda x: functional.gemv_4bit(x, codes, state=state))
    torch.testing.assert_close(fast(x), x @ weight.T, rtol=0, atol=0.2 if is_tiled else 1e-4)
    assert not record.fallbacks


def test_the_example(root, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    tokenizer.save_pretrained(tmp_path)
    llama(vocab_size=len(tokenizer)).save_pretrained(tmp_path)
    script, chats = (root / "examples" / name for name in ("finetune_lora.py", "chats.jsonl"))
    command = [sys.executable, script, tmp_path, chats, "--steps=4", "--output", tmp_path / "out"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    losses = [line.split()[-2:] for line in output.splitlines() if line.startswith("loss")]
    assert losses
    assert all(float(ours) == pytest.approx(float(eager), abs=1e-3) for eager, ours in losses)
    assert (tmp_path / "out/adapter_model.safetensors").exists()
