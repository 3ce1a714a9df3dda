"""Writes the C++ that binds the library with nanobind."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import spelling
from .headers import Argument, Class, Function, Library, docstring, is_none, words_of


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def annotation(argument: Argument) -> str:
    named = f"nb::arg({quoted(argument.name)})"
    if is_none(argument):
        return f"{named}.none() = nb::none()"
    if argument.default is None:
        optional = argument.name in spelling.OPTIONAL or argument.type.startswith("std::optional")
        return named + (".none()" if optional else "")
    return f"{named} = static_value<{argument.type}>({argument.default})"


def definition(
    target: str,
    name: str,
    function: Function,
    body: str,
    first: str = "",
    skip: int = 0,
    more: str = "Released()",
) -> str:
    """A call of `def`. Its lambda takes `first` and the arguments, all but `skip` by name."""
    parameters = [first] if first else []
    for i, one in enumerate(function.arguments):
        parameters.append(
            f"{one.type} a{i}" if one.type.endswith("*") else f"const {one.type}& a{i}"
        )
    extras = []
    for one in function.arguments[skip:]:
        if one.keyword_only and "nb::kw_only()" not in extras:
            extras.append("nb::kw_only()")
        extras.append(annotation(one))
    extras += [quoted(docstring(function)), *([more] if more else [])]
    call = f"+[]({', '.join(parameters)}) {{ {body}; }}"
    return f"{target}({quoted(name)}, {call}, {', '.join(extras)});"


def with_self(function: Function, position: int, kind: str) -> Function:
    """The function, with that argument as its first, and of that type."""
    arguments = list(function.arguments)
    return replace(function, arguments=[replace(arguments.pop(position), type=kind), *arguments])


def operator(function: Function) -> Iterator[str]:
    sign = function.name.removeprefix("operator")
    kinds = [one.type for one in function.arguments]
    owner = "Parameters" if "Parameters" in kinds else "Tensor"
    target = f"class_of<{'Handle' if owner == 'Tensor' else owner}>().def"
    more = "Released(), nb::is_operator()"
    if len(kinds) == 1:
        yield definition(target, "__neg__", function, "return -a0", skip=1, more=more)
        return
    name = (spelling.OPERATORS | spelling.COMPARISONS)[sign]
    if owner in (kinds[0], "Tensor"):
        body = f"return a0 {sign} a1"
        yield definition(
            target, f"__{name}__", with_self(function, 0, owner), body, skip=1, more=more
        )
    if kinds[0] == "Operand" and sign in spelling.OPERATORS:
        body = f"return a1 {sign} a0"
        yield definition(
            target, f"__r{name}__", with_self(function, 1, owner), body, skip=1, more=more
        )


def free_function(function: Function) -> Iterator[str]:
    if function.name.startswith("operator"):
        yield from operator(function)
        return
    body = f"return ::{function.scope}::{function.name}({', '.join(function.call)})"
    yield definition(f"module_of({quoted(function.scope)}).def", function.name, function, body)
    on_tensor = function.arguments and function.arguments[0].type in ("Tensor", "Operand")
    if on_tensor and Path(function.header).stem in spelling.METHOD_HEADERS:
        if function.name not in ("where", "embedding"):  # whose first operand is not the tensor
            method = with_self(function, 0, "Tensor")
            yield definition("class_of<Handle>().def", function.name, method, body, skip=1)


def bound_class(library: Library, key: str, owner: Class) -> Iterator[str]:
    own = f"::{owner.scope}::{owner.name}"
    held, this = ("HeldWorld", "self.use()->") if key == "World" else (own, "self.")
    base = library.classes.get(owner.base or "")
    kinds = f"{held}, ::{base.scope}::{base.name}" if base else held
    module = owner.scope if key == owner.name else owner.scope.rpartition("::")[0]
    more = ", nb::dynamic_attr()" if key == "Parameters" else ""
    home = f"module_of({quoted(module)})"
    yield f"{{ nb::class_<{kinds}> bound({home}, {quoted(key)}, {quoted(owner.doc)}{more});"
    for one in owner.constructors:
        body = f"new (self) {held}({', '.join(one.call)})"
        yield definition("bound.def", "__init__", one, body, f"{held}* self")
    for one in owner.methods:
        call = f"{one.name}({', '.join(one.call)})"
        name = spelling.METHODS.get(one.name, one.name)
        if one.static:
            yield definition("bound.def_static", name, one, f"return {own}::{call}")
        elif name in spelling.PROPERTIES.get(key, ()):
            yield definition(
                "bound.def_prop_ro", name, one, f"return {this}{call}", f"{held}& self", more=""
            )
        else:
            yield definition("bound.def", name, one, f"return {this}{call}", f"{held}& self")
    if library.is_a(owner, "Module"):
        yield "let_copy(bound);"
    elif owner.fields:
        names = [quoted(spelling.FIELDS.get(one.name, one.name)) for one in owner.fields]
        for name, field in zip(names, owner.fields, strict=True):
            yield f"bound.def_ro({name}, &{own}::{field.name}, {quoted(field.doc)});"
        yield f"make_record(bound, nb::make_tuple({', '.join(names)}));"
    yield "}"


def enum_caster(name: str, full: str, enumerators: list[str]) -> str:
    pairs = [(word, one) for one in enumerators for word in words_of(name, one)]
    literal = f"typing.Literal[{', '.join(repr(word) for word, _ in pairs)}]"
    table = ", ".join(f"{{{quoted(word)}, {full}::{one}}}" for word, one in pairs)
    return f"SHARDGRAD_WORDS({full}, {quoted(literal)}, {table})"


def source(library: Library, headers: list[str]) -> str:
    parts = [
        (owner.scope, bound_class(library, key, owner))
        for owner in library.bases_first()
        for key, same in library.classes.items()
        if same is owner
    ]
    # Parameters are a sequence of tensors too, so their own overloads must be tried first.
    functions = sorted(
        library.functions,
        key=lambda one: not any(argument.type == "Parameters" for argument in one.arguments[1:]),
    )
    parts += [(one.scope, free_function(one)) for one in functions]

    lines = ["// Generated from the public headers by python/generate.", '#include "bindings.h"']
    lines += [
        f'#include "shardgrad/{header}"'
        for header in headers
        if header not in spelling.SKIPPED_HEADERS
    ]
    lines += [enum_caster(name, *enum) for name, enum in library.enums.items()]
    lines += ["void shardgrad::python::bind_generated() {"]
    for scope, part in parts:
        used = [
            name
            for name in ("fft", "linalg", "models", "nn", "optim", "init")
            if name in scope.split("::")
        ]
        usings = " ".join(
            f"using namespace {'nn::init' if name == 'init' else name};" for name in used
        )
        lines += [f"[] {{ {usings}", *part, "}();"]
    return "\n".join([*lines, "}", ""])
