"""Tiny models of each family, each with a padded batch and a function that gives its loss."""

import torch
import transformers
from torch import nn

VOCABULARY = 101
WIDTH = 24
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "use_cache": False,
}


def tokens(length=19, padded=True):
    ids = torch.randint(3, VOCABULARY, (2, length))
    if not padded:
        return {"input_ids": ids, "labels": ids}
    mask = torch.ones_like(ids)
    mask[1, -5:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def images(size):
    return {"pixel_values": torch.randn(2, 3, size, size), "labels": torch.tensor([0, 1])}


def gpt2(dropout, **settings):
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_embd=WIDTH,
        n_layer=1,
        n_head=3,
        n_positions=2048,
        attn_pdrop=dropout,
        embd_pdrop=dropout,
        resid_pdrop=dropout,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
        **settings,
    )
    model = transformers.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"
    return model, tokens()


def llama(dropout, **settings):
    config = transformers.LlamaConfig(
        **TEXT, num_key_value_heads=2, attention_dropout=dropout, **settings
    )
    return transformers.LlamaForCausalLM(config), tokens()


def gemma2(dropout, **settings):
    config = transformers.Gemma2Config(
        **TEXT,
        num_key_value_heads=2,
        head_dim=8,
        sliding_window=7,
        attention_dropout=dropout,
        **settings,
    )
    return transformers.Gemma2ForCausalLM(config), tokens()


EXPERTS = TEXT | {"num_key_value_heads": 2, "num_experts_per_tok": 2}


def mixtral(dropout, **settings):
    config = transformers.MixtralConfig(
        **EXPERTS, num_local_experts=4, attention_dropout=dropout, **settings
    )
    # This adds the loss that balances the experts.
    return transformers.MixtralForCausalLM(config), tokens() | {"output_router_logits": True}


def qwen3_moe(dropout, **settings):
    config = transformers.Qwen3MoeConfig(
        **EXPERTS,
        num_experts=32,
        moe_intermediate_size=16,
        norm_topk_prob=True,
        attention_dropout=dropout,
        **settings,
    )
    return transformers.Qwen3MoeForCausalLM(config), tokens()


def deepseek_v3(dropout, **settings):
    config = transformers.DeepseekV3Config(
        **EXPERTS | {"num_key_value_heads": 4},
        n_routed_experts=12,
        n_group=4,
        topk_group=2,
        first_k_dense_replace=0,
        moe_intermediate_size=16,
        kv_lora_rank=8,
        q_lora_rank=12,
        qk_rope_head_dim=4,
        qk_nope_head_dim=6,
        v_head_dim=6,
        attention_dropout=dropout,
        **settings,
    )
    return transformers.DeepseekV3ForCausalLM(config), tokens()


def gpt_oss(dropout, **settings):
    config = transformers.GptOssConfig(
        **EXPERTS | {"max_position_embeddings": 131072},
        num_local_experts=6,
        head_dim=8,
        sliding_window=7,
        attention_dropout=dropout,
        **settings,
    )
    return transformers.GptOssForCausalLM(config), tokens()


def bert(dropout, **settings):
    config = transformers.BertConfig(
        **TEXT, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout, **settings
    )
    return transformers.BertForMaskedLM(config), tokens()


def t5(dropout, **settings):
    config = transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=WIDTH,
        d_kv=8,
        d_ff=40,
        num_layers=2,
        num_decoder_layers=1,
        num_heads=3,
        dropout_rate=dropout,
        decoder_start_token_id=0,
        use_cache=False,
        **settings,
    )
    batch = tokens() | {"labels": tokens(11)["labels"]}
    return transformers.T5ForConditionalGeneration(config), batch


def vit(dropout, **settings):
    config = transformers.ViTConfig(
        hidden_size=WIDTH,
        intermediate_size=40,
        num_hidden_layers=1,
        num_attention_heads=3,
        image_size=16,
        patch_size=4,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        **settings,
    )
    return transformers.ViTForImageClassification(config), images(16)


def swin(dropout, **settings):
    config = transformers.SwinConfig(
        image_size=16,
        patch_size=2,
        embed_dim=12,
        depths=[2, 1],
        num_heads=[2, 4],
        window_size=4,
        drop_path_rate=dropout,
        attention_probs_dropout_prob=dropout,
        **settings,
    )
    return transformers.SwinForImageClassification(config), images(16)


LAYERS = {"hidden_size": WIDTH, "intermediate_size": 40, "num_hidden_layers": 1}


def clip(dropout, **settings):
    tower = LAYERS | {"num_attention_heads": 3, "attention_dropout": dropout}
    config = transformers.CLIPConfig(
        text_config=tower | {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 2},
        vision_config=tower | {"image_size": 16, "patch_size": 8},
        projection_dim=8,
        **settings,
    )
    batch = {"input_ids": tokens()["input_ids"], "pixel_values": images(16)["pixel_values"]}
    return transformers.CLIPModel(config), batch | {"return_loss": True}


def whisper(dropout, **settings):
    sides = {"layers": 1, "attention_heads": 3, "ffn_dim": 40}
    config = transformers.WhisperConfig(
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sides.items()},
        **{f"{kind}_token_id": 0 for kind in ("pad", "bos", "eos", "decoder_start")},
        vocab_size=VOCABULARY,
        d_model=WIDTH,
        num_mel_bins=10,
        max_source_positions=15,
        begin_suppress_tokens=None,
        dropout=dropout,
        use_cache=False,
        **settings,
    )
    batch = {"input_features": torch.randn(2, 10, 30), "labels": tokens(7)["input_ids"]}
    return transformers.WhisperForConditionalGeneration(config), batch


def wav2vec2(dropout, **settings):
    kinds = ("hidden", "activation", "attention", "feat_proj", "final")
    config = transformers.Wav2Vec2Config(
        **LAYERS,
        **{f"{kind}_dropout": dropout for kind in kinds},
        num_attention_heads=3,
        conv_dim=(8, 8, 8),
        conv_kernel=(10, 3, 2),
        conv_stride=(5, 2, 2),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        layerdrop=0,
        mask_time_prob=0,
        **settings,
    )
    batch = {"input_values": torch.randn(2, 400), "labels": torch.tensor([0, 1])}
    return transformers.Wav2Vec2ForSequenceClassification(config), batch


def mamba(dropout, attn_implementation):
    config = transformers.MambaConfig(
        vocab_size=VOCABULARY, hidden_size=WIDTH, state_size=4, num_hidden_layers=1, use_cache=False
    )
    return transformers.MambaForCausalLM(config), tokens(5, padded=False)


def longformer(dropout, attn_implementation):
    config = transformers.LongformerConfig(
        **TEXT,
        attention_window=4,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )
    return transformers.LongformerForMaskedLM(config), tokens(12, padded=False)


class SelfAttention(nn.Module):
    def __init__(self, dropout, need_weights):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 3, dropout=dropout, batch_first=True)
        self.need_weights = need_weights

    def forward(self, x, padding):
        y, weights = self.attention(x, x, x, padding, need_weights=self.need_weights)
        return {"loss": y.square().mean() + (weights.square().mean() if self.need_weights else 0)}


class Encoder(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(WIDTH, 3, 40, dropout, batch_first=True)

    def forward(self, x, padding):
        return {"loss": self.layer(x, src_key_padding_mask=padding).sin().mean()}


def sequences():
    return {"x": torch.randn(2, 19, WIDTH), "padding": tokens()["attention_mask"] == 0}


def multihead(dropout, attn_implementation):
    return SelfAttention(dropout, need_weights=attn_implementation == "eager"), sequences()


def encoder(dropout, attn_implementation):
    return Encoder(dropout), sequences()


def build(family, attention="eager", dropout=0.0):
    """A model in training mode, and a batch for it."""
    torch.manual_seed(0)
    model, batch = globals()[family](dropout, attn_implementation=attention)
    return model.train(), batch
