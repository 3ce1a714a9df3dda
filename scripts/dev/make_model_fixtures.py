#!/usr/bin/env python3
"""Writes tests/samples/fixtures: tiny random models, and what transformers and PEFT make of them.

A model that is there already stays, since stored runs of the trainers were made with it.
"""

import json
from pathlib import Path
from typing import Any

import reference
import torch
import transformers
from safetensors.torch import save_file
from tokenizers.implementations import BaseTokenizer, BertWordPieceTokenizer, ByteLevelBPETokenizer

FIXTURES = Path(__file__).parents[2] / "tests" / "samples" / "fixtures"

TOKENS: dict[str, Any] = {"vocab_size": 360, "bos_token_id": 0, "eos_token_id": 0}
GPT: dict[str, Any] = TOKENS | {"n_embd": 12, "n_head": 3, "n_layer": 2, "n_positions": 48}
LLAMA: dict[str, Any] = TOKENS | {
    "hidden_size": 16,
    "intermediate_size": 10,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 48,
}
LLAMA3: dict[str, Any] = {
    "rope_type": "llama3",
    "rope_theta": 30.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}

# Between them, these have every setting that changes the logits. All use gpt2's tokenizer.
DECODERS = {
    "gpt2_untied": transformers.GPT2Config(
        **GPT,
        n_inner=10,
        tie_word_embeddings=False,
        scale_attn_weights=False,
        scale_attn_by_inverse_layer_idx=True,
    ),
    "llama": transformers.LlamaConfig(
        **LLAMA,
        head_dim=8,
        tie_word_embeddings=True,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=LLAMA3,
        pad_token_id=12,
    ),
    "mistral": transformers.MistralConfig(
        **LLAMA,
        sliding_window=5,
        rms_norm_eps=0.01,
        rope_parameters={"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0},
    ),
    "qwen2": transformers.Qwen2Config(
        **LLAMA, use_sliding_window=True, sliding_window=4, max_window_layers=1
    ),
    "qwen3": transformers.Qwen3Config(**LLAMA, head_dim=6, tie_word_embeddings=True),
}
BERT: dict[str, Any] = {
    "vocab_size": 260,
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 48,
    "layer_norm_eps": 0.01,
}
# These use distilbert's tokenizer. RoBERTa takes [SEP] for padding, so that it lies inside rows.
ENCODERS: dict[str, Any] = {
    "bert": (transformers.BertForPreTraining, transformers.BertConfig(**BERT)),
    "roberta": (
        transformers.RobertaForMaskedLM,
        transformers.RobertaConfig(**BERT, type_vocab_size=1, pad_token_id=3),
    ),
}
ADAPTERS: dict[str, dict[str, Any]] = {
    "mistral": {"use_rslora": True, "target_modules": ["q_proj", "mlp.down_proj"]},
    "qwen2": {"target_modules": r".*\.1\.self_attn\.[kv]_proj"},
}


def thinned(results: reference.Tensors) -> reference.Tensors:
    """Every seventh element of the larger tensors, which keeps the files small."""
    return {
        name: (x.flatten()[::7] if x.numel() > 100 else x).contiguous()
        for name, x in results.items()
    }


def write_model(
    name: str, model: transformers.PreTrainedModel, tokenizer: BaseTokenizer | None = None
) -> None:
    folder = FIXTURES / name
    if folder.exists():
        return
    with torch.no_grad():  # Zero biases and unit gains would hide mistakes.
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    if tokenizer is None:
        return
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tokenizer.save_model(str(folder))
    if not reference.is_classifier(folder):
        greedy = reference.greedy_text(folder, reference.load_model(folder)[0])
        text = json.dumps({"prompt": reference.PROMPT, "greedy": greedy})
        (folder / "expected.json").write_text(text + "\n")


def write_results(name: str) -> None:
    torch.manual_seed(0)
    folder = FIXTURES / name
    model, _ = reference.load_model(folder)
    inputs = reference.make_inputs(FIXTURES / ("distilbert" if "bert" in name else "gpt2"), model)
    save_file(inputs, folder / "inputs.safetensors")
    results = reference.write_adapter(folder, folder / "adapter", inputs, **ADAPTERS.get(name, {}))
    if "mask" in inputs:
        results |= reference.encoder_results(folder, inputs)
    save_file(
        thinned(results | reference.results_of(model, inputs)), folder / "expected.safetensors"
    )


def main() -> None:
    torch.manual_seed(0)
    without_long_words = reference.HARD_TEXTS[: -len(reference.SENTENCES) - 1]
    corpus = without_long_words + reference.SENTENCES * 3 + ["the theth"]

    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(corpus, 360, special_tokens=["<|endoftext|>"], show_progress=False)
    write_model("gpt2", transformers.GPT2LMHeadModel(transformers.GPT2Config(**GPT)), bpe)
    for name, config in DECODERS.items():
        write_model(name, transformers.AutoModelForCausalLM.from_config(config))

    pieces = BertWordPieceTokenizer()
    pieces.train_from_iterator(corpus, 260, show_progress=False)
    # Only one that is made from a vocabulary adds [CLS] and [SEP].
    pieces = BertWordPieceTokenizer(pieces.get_vocab())
    shape: dict[str, Any] = {
        "dim": 12,
        "hidden_dim": 20,
        "n_heads": 3,
        "n_layers": 2,
        "max_position_embeddings": 48,
    }
    bert = transformers.DistilBertConfig(vocab_size=pieces.get_vocab_size(), **shape)
    write_model("distilbert", transformers.DistilBertForMaskedLM(bert), pieces)

    for name, (kind, settings) in ENCODERS.items():
        write_model(name, kind(settings))
    for name in ["gpt2", *DECODERS, "distilbert", *ENCODERS]:
        write_results(name)


if __name__ == "__main__":
    main()
