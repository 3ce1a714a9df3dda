"""Turns JSON lines of `messages` into the segments that the trainer reads."""

import functools
import json
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

from .._core import Error
from .lines import json_lines


def has_messages(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        # Without its zeros, the ASCII of UTF-16 and UTF-32 reads as that of UTF-8.
        start = file.read(1 << 20).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    key = rb'(?m)^\{[^\r\n]*?(?<!\\)"messages"\s*:\s*\['
    return start.startswith(b"{") and re.search(key, start) is not None


def text_of(turn: dict[str, Any]) -> str:
    """A template would print any other content as Python does."""
    content = turn.get("content")
    if content is None and turn.get("tool_calls"):
        return ""
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError(f"the content of a turn of the {turn['role']}'s is not text")
    return content


def segments_of(turns: Any, render: Callable[..., str]) -> list[dict[str, Any]]:
    """The conversation as one text, in which only the assistant's turns are trained on."""
    if not isinstance(turns, list) or not all(
        isinstance(turn, dict) and "role" in turn for turn in turns
    ):
        raise ValueError("its messages are not a list of objects that each have a role")
    turns = [{**turn, "content": text_of(turn)} for turn in turns]
    segments: list[dict[str, Any]] = []
    done = ""
    for i, turn in enumerate(turns):
        if turn["role"] == "assistant":
            asked = render(turns[:i], add_generation_prompt=True)
            answered = render(turns[: i + 1]).rstrip()
            if not (asked.startswith(done) and answered.startswith(asked)):
                raise ValueError(
                    "the template rewrites earlier turns; give each as a prompt and a completion"
                )
            segments += [
                {"text": asked[len(done) :], "train": False},
                {"text": answered[len(asked) :], "train": turn.get("weight", 1) != 0},
            ]
            done = answered
    if not any(segment["train"] for segment in segments):
        raise ValueError("it has no turn of the assistant's to train on")
    return segments


def rendered(path: str, model: str) -> str:
    """The path of a file with no name, which the program that this process becomes can read."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        import jinja2  # noqa: F401
        from transformers import AutoTokenizer
    except ImportError:
        raise Error(
            f"{path} holds messages; to render them, pip install transformers jinja2"
        ) from None
    tokenizer: Any = AutoTokenizer.from_pretrained(model)
    if not tokenizer.chat_template:
        raise Error(f"{path} holds messages, but {model} has no chat template")

    with tempfile.TemporaryFile("w") as file:
        for number, line in json_lines(path):
            if isinstance(line, dict) and "messages" in line:
                render = functools.partial(
                    tokenizer.apply_chat_template, tools=line.get("tools"), tokenize=False
                )
                try:
                    line = {"segments": segments_of(line["messages"], render)}
                except Exception as error:  # a template may raise anything
                    raise Error(f"{path}, line {number}: {error}") from None
            print("" if line is None else json.dumps(line), file=file)
        kept = os.dup(file.fileno())
    os.set_inheritable(kept, True)
    return f"/dev/fd/{kept}"
