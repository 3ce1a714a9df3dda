"""Writes the Python classes that hold the library's layers, models and optimizers."""

import re
from collections.abc import Iterator

from . import spelling
from .headers import Argument, Class, Function, Library, docstring, is_none, words_of

PREAMBLE = """# Generated from the public headers by python/generate.
from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from . import _core
from ._core import Parameters, Ranks, Tensor, World, dtype
from ._layer import Layer
from ._optimizer import Optimizer, Trained
"""

TYPES = {
    **dict.fromkeys(["int", "std::int64_t", "std::uint64_t", "std::size_t"], "int"),
    **dict.fromkeys(["Tensor", "Parameters", "bool"], None),
    "double": "float",
    "void": "None",
    "std::string": "str",
    "std::filesystem::path": "str | os.PathLike[str]",
    "Dims": "int | Sequence[int]",
    "Padding": "int | Sequence[int] | str",
    "DType": "dtype",
    "Ranks": "Ranks | World",
}


def python_type(library: Library, kind: str, result: bool = False) -> str:
    if kind in TYPES:
        return TYPES[kind] or kind
    if kind in library.enums:
        words = [word for one in library.enums[kind][1] for word in words_of(kind, one)]
        return f"Literal{words}"
    outer, _, inner = kind.removeprefix("std::").removesuffix(">").partition("<")
    if outer == "optional":
        return f"{python_type(library, inner)} | None"
    if outer == "vector":
        return f"{'list' if result else 'Sequence'}[{python_type(library, inner, result)}]"
    if outer in ("pair", "array"):
        return "tuple[float, ...]"
    return "Callable[..., Any]" if outer == "function" else "Any"


def literal(argument: Argument) -> str:
    text = (argument.default or "").replace(" ", "")
    if is_none(argument):
        return "None"
    if enum := re.fullmatch(r"(\w+)::(\w+)", text):
        value = f"_core.dtype.{enum[2].lower()}"
        return value if enum[1] == "DType" else repr(words_of(enum[1], enum[2])[0])
    return text.title() if text in ("true", "false") else text.replace("{", "(").replace("}", ")")


def signature(library: Library, function: Function, first: str, more: tuple[str, ...] = ()) -> str:
    parts = [first]
    for one in function.arguments:
        if one.keyword_only and "*" not in parts:
            parts.append("*")
        kind = python_type(library, one.type)
        kind += " | None" if is_none(one) and not kind.endswith("None") else ""
        parts.append(f"{one.name}: {kind}" + (f" = {literal(one)}" if one.default else ""))
    return ", ".join([*parts, *(["*"] if more and "*" not in parts else []), *more])


def keywords(arguments: list[Argument]) -> str:
    return ", ".join(f"{one.name}={one.name}" for one in arguments)


def method(library: Library, owner: Class, core: str, one: Function) -> Iterator[str]:
    result = python_type(library, one.result, result=True)
    given = ", ".join(
        f"{argument.name}={argument.name}" if argument.keyword_only else argument.name
        for argument in one.arguments
    )
    call = f"{one.name}({given})"
    name, first = one.name, "self"
    if one.static:
        yield "    @classmethod"
        first, result, body = "cls", owner.name, f"return cls._around({core}.{call})"
    elif one.name == "operator()":
        name, body = "forward", f"return self._current()({given})"
    elif one.name in spelling.PROPERTIES.get(owner.name, ()):
        yield "    @property"
        body = f"return self._core.{one.name}"
    elif one.const:
        body = f"return self._current().{call}"
    else:
        body = f"self._change(lambda core: core.{call})"
    yield f"    def {name}({signature(library, one, first)}) -> {result}:"
    yield f"        {docstring(one)!r}\n        {body}\n"


def layer(library: Library, owner: Class, core: str) -> Iterator[str]:
    if tensors := tuple(one.name for one in owner.fields if one.type == "Tensor"):
        yield f"    _slots = {tensors}"
        yield from (f"    {name}: Tensor" for name in tensors)
    for one in owner.constructors:
        where = ("device: str | None = None", "dtype: dtype | None = None")
        yield f"    def __init__({signature(library, one, 'self', where)}) -> None:"
        yield f"        {docstring(one)!r}"
        yield f"        self._build({core}, dict({keywords(one.arguments)}), device, dtype)\n"
    # Of several overloads, the first is the most general.
    for one in {one.name: one for one in reversed(owner.methods)}.values():
        yield from method(library, owner, core, one)


def optimizer(library: Library, owner: Class, core: str) -> Iterator[str]:
    for one in owner.constructors:
        options = one.arguments[1:]
        head = signature(library, Function("", "", "", "", "", options), "self, params: Trained")
        yield f"    def __init__({head}) -> None:\n        {docstring(one)!r}"
        yield f"        self._build({core}, params, dict({keywords(options)}))\n"


def source(library: Library) -> str:
    lines = [PREAMBLE]
    for owner in library.bases_first():
        core = f"_core.{owner.scope.removeprefix('shardgrad::')}.{owner.name}"
        if owner.name in ("Module", "Optimizer"):
            continue
        if library.is_a(owner, "Module"):
            base, members = "Layer" if owner.base == "Module" else owner.base, layer
        elif owner.scope == "shardgrad::optim":
            base, members = owner.base or "Optimizer", optimizer
        else:
            continue
        lines += [
            f"\nclass {owner.name}({base}):\n    {owner.doc!r}\n",
            *members(library, owner, core),
        ]
    return "\n".join(lines)
