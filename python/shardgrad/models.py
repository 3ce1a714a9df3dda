"""Pretrained language models and their tokenizers, from a folder or by their name on the hub."""

from ._core.models import DecodeStream, EncodeStream, ModelConfig, Tokenizer
from ._generated import CausalLM, Model, SequenceClassifier, TextEncoder

__all__ = [
    "CausalLM",
    "DecodeStream",
    "EncodeStream",
    "Model",
    "ModelConfig",
    "SequenceClassifier",
    "TextEncoder",
    "Tokenizer",
]
