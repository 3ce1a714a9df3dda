"""Checkpoints, as safetensors files. What is no tensor goes into the file's notes, as JSON."""

import json
import os
from collections.abc import Mapping
from typing import Any

from . import _core
from ._core import Parameters, Tensor
from ._sets import StateDict, as_parameters

Path = str | os.PathLike[str]
OUTLINE = "python_outline"


def _outline(value: Any, name: str, tensors: Parameters) -> Any:
    """The value in JSON, with the names under which its tensors were added in their place."""
    if isinstance(value, Tensor):
        tensors.add(name or "tensor", value)
        return {"tensor": name or "tensor"}
    if isinstance(value, Parameters | StateDict) or (
        isinstance(value, Mapping)
        and value
        and all(isinstance(key, str) and isinstance(one, Tensor) for key, one in value.items())
    ):
        tensors.add(name, as_parameters(value))
        plain = value.plain() if isinstance(value, StateDict) else {}
        return (
            {"union": [{"set": name}, _outline(plain, name, tensors)]} if plain else {"set": name}
        )
    prefix = f"{name}." if name else ""
    if isinstance(value, Mapping):
        return {
            "dict": [
                [_outline(key, "", tensors), _outline(one, f"{prefix}{key}", tensors)]
                for key, one in value.items()
            ]
        }
    if isinstance(value, list | tuple):
        items = [_outline(one, f"{prefix}{i}", tensors) for i, one in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(
        f"save: '{name}' is a {type(value).__name__}; give tensors, state dicts and plain values"
    )


def _filled(outline: Any, tensors: dict[str, Tensor]) -> Any:
    """The value of an outline. A tensor belongs to the set with the most of its name."""
    sets: dict[str, dict[str, Tensor]] = {}
    rest = dict(tensors)

    def value(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        ((kind, content),) = part.items()
        if kind == "tensor":
            return rest.pop(content, None)
        if kind == "set":
            return sets.setdefault(f"{content}." if content else "", {})
        if kind == "dict":
            return {value(key): value(one) for key, one in content}
        if kind == "union":
            first, second = map(value, content)
            first.update(second)
            return first
        return (list if kind == "list" else tuple)(map(value, content))

    whole = value(outline)
    for name, tensor in rest.items():
        prefix = max(filter(name.startswith, sets), key=len, default=None)
        if prefix is not None:
            sets[prefix][name.removeprefix(prefix)] = tensor
    return whole


def save(state: Any, path: Path, **options: Any) -> None:
    """Writes a state dict, or any dicts and lists of those, of tensors and of plain values.

    With sharded tensors it is a meeting, so every rank calls it. Whatever happens, the path holds
    the old checkpoint or the whole new one. The options are `precision`, `max_file_bytes` and
    `metadata`.
    """
    tensors = Parameters()
    outline = _outline(state, "", tensors)
    if outline != {"set": ""}:
        notes = {"outline": outline, "aliases": tensors._aliases()}
        options["metadata"] = {**options.get("metadata", {}), OUTLINE: json.dumps(notes)}
    _core.save(tensors, path, **options)


def load(first: Any, path: Path | None = None, /, **options: Any) -> Any:
    """`load(path)` gives what was saved, with new, whole tensors.

    `load(state, path)` overwrites the tensors of a state that is laid out as the saved one, and
    each rank reads only its own part. It gives that state's tensors with the saved plain values.
    Its options are `strict`, `rename` and `verify`.
    """
    if path is None:
        device = options.pop("map_location", None) or _core.default_device()
        options.pop("weights_only", None)
        tensors = _core.read_tensors(first, **options)
        found = {name: one.to(device) for name, one in tensors.items()}
    else:
        tensors = Parameters()
        _outline(first, "", tensors)
        _core.load(tensors, path, **options)
        found = dict(tensors.items())
    notes = _core.read_header(first if path is None else path).metadata.get(OUTLINE)
    if notes is None:
        return found
    saved = json.loads(notes)
    found |= {later: found[name] for later, name in saved["aliases"] if name in found}
    return _filled(saved["outline"], found)
