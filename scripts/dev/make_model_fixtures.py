#!/usr/bin/env python3
"""Writes tests/samples/fixtures: two tiny random models, and transformers' results for them."""

import json
from pathlib import Path
from typing import Any

import reference
import torch
import transformers
from safetensors.torch import save_file
from tokenizers.implementations import BaseTokenizer, BertWordPieceTokenizer, ByteLevelBPETokenizer

FIXTURES = Path(__file__).parents[2] / "tests" / "samples" / "fixtures"


def write(name: str, model: transformers.PreTrainedModel, tokenizer: BaseTokenizer) -> None:
    folder = FIXTURES / name
    with torch.no_grad():  # Zero biases and unit gains would hide mistakes.
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tokenizer.save_model(str(folder))

    model, _ = reference.load_model(folder)
    texts = reference.HARD_TEXTS
    expected: dict[str, Any] = {"texts": texts, "ids": [tokenizer.encode(t).ids for t in texts]}
    if not reference.is_classifier(folder):
        expected |= {"prompt": reference.PROMPT, "greedy": reference.greedy_text(folder, model)}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    inputs = reference.make_inputs(folder, model)
    save_file(inputs, folder / "inputs.safetensors")
    save_file(reference.results_of(model, inputs), folder / "expected.safetensors")


def main() -> None:
    torch.manual_seed(0)
    without_long_words = reference.HARD_TEXTS[: -len(reference.SENTENCES) - 1]
    corpus = without_long_words + reference.SENTENCES * 3 + ["the theth"]

    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(corpus, 360, special_tokens=["<|endoftext|>"], show_progress=False)
    shape: dict[str, Any] = {"n_embd": 12, "n_head": 3, "n_layer": 2, "n_positions": 48}
    gpt = transformers.GPT2Config(vocab_size=360, bos_token_id=0, eos_token_id=0, **shape)
    write("gpt2", transformers.GPT2LMHeadModel(gpt), bpe)

    pieces = BertWordPieceTokenizer()
    pieces.train_from_iterator(corpus, 260, show_progress=False)
    # Only one that is made from a vocabulary adds [CLS] and [SEP].
    pieces = BertWordPieceTokenizer(pieces.get_vocab())
    shape = {
        "dim": 12,
        "hidden_dim": 20,
        "n_heads": 3,
        "n_layers": 2,
        "max_position_embeddings": 48,
    }
    bert = transformers.DistilBertConfig(vocab_size=pieces.get_vocab_size(), **shape)
    write("distilbert", transformers.DistilBertForMaskedLM(bert), pieces)


if __name__ == "__main__":
    main()
