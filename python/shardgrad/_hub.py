import os
import re

from ._core import Error

# What a model, its adapter and its tokenizer are made of.
FILES = ["*.json", "*.txt", "*.jinja", "model*.safetensors", "adapter_model.safetensors"]


def folder_of(name: str) -> str:
    """The folder itself if there is one, and else that of the hub's model of this name."""
    if os.path.exists(name) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        return name
    if os.path.isdir(os.path.dirname(name)):
        return name
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise Error(
            f"there is no folder '{name}'; for a model on the hub, pip install huggingface_hub"
        ) from None
    try:
        return str(snapshot_download(name, allow_patterns=FILES, ignore_patterns="*/*"))
    except Exception as error:
        raise Error(f"there is no folder '{name}', and the hub did not give it: {error}") from error
