"""Reads the declarations of the public headers, and gives each the arguments that Python takes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from cxxheaderparser import simple, types

from . import spelling


@dataclass
class Argument:
    name: str
    type: str
    default: str | None = None
    """In C++, as the header has it."""
    keyword_only: bool = False
    doc: str = ""
    passed: str = "{}"
    """How the call takes its value."""


@dataclass
class Function:
    name: str
    scope: str
    header: str
    doc: str
    result: str
    arguments: list[Argument] = field(default_factory=list)
    call: list[str] = field(default_factory=list)
    """The C++ arguments, in which a0 is the first of Python's."""
    static: bool = False
    const: bool = False


@dataclass
class Class:
    name: str
    scope: str
    doc: str
    base: str | None
    fields: list[Argument]
    constructors: list[Function] = field(default_factory=list)
    methods: list[Function] = field(default_factory=list)


def bare(declared: types.DecoratedType | types.FunctionType | None) -> str:
    return re.sub(r"^const |&$", "", declared.format() if declared else "void")


def text_of(value: types.Value | None) -> str | None:
    return value.format() if value else None


def last_name(name: types.PQName) -> str:
    return name.format().split()[-1].rpartition("::")[2]


def prose(comment: str | None) -> str:
    """A doc comment, without Doxygen's commands and the examples in C++."""
    lines = [re.sub(r"^///<? ?", "", line.strip()) for line in (comment or "").splitlines()]
    kept = [line for line in lines if not line.startswith(("    ", "\\", "@"))]
    return re.sub(r"\n{3,}", "\n\n", re.sub(r":\n\n+|:\s*$", ".\n\n", "\n".join(kept))).strip()


def words_of(enum: str, enumerator: str) -> list[str]:
    usual = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", enumerator).lower()
    return spelling.WORDS.get(f"{enum}::{enumerator}", [usual])


def is_options(name: str) -> bool:
    return name.endswith(("Options", "Masks"))


class Library:
    """All that is bound. A scope is a namespace's or a class's full name."""

    def __init__(self, root: Path, headers: list[str]) -> None:
        self.functions: list[Function] = []
        self.classes: dict[str, Class] = {}
        self.options: dict[str, Class] = {}
        self.enums: dict[str, tuple[str, list[str]]] = {}
        self._aliases: dict[str, str] = {}
        scopes = [
            (header, name, scope)
            for header in headers
            if header not in spelling.SKIPPED_HEADERS
            for name, scope in namespaces(simple.parse_file(root / header, "utf-8").namespace, "")
        ]
        for _, name, scope in scopes:
            self._read_types(name, scope)
        for header, name, scope in scopes:
            self.functions += self._functions(scope.functions, name, header)
            for declared in scope.classes:
                self._read_methods(declared, header)

    def is_a(self, owner: Class | None, base: str) -> bool:
        while owner and owner.name != base:
            owner = self.classes.get(owner.base or "")
        return owner is not None

    def bases_first(self) -> list[Class]:
        def depth(owner: Class) -> int:
            return 1 + depth(self.classes[owner.base]) if owner.base else 0

        return sorted(self.classes.values(), key=depth)

    def _read_types(self, scope_name: str, scope: simple.NamespaceScope) -> None:
        for enum in scope.enums:
            if (name := last_name(enum.typename)) not in spelling.SKIPPED:
                self.enums[name] = (f"{scope_name}::{name}", [value.name for value in enum.values])
        for declared in scope.classes:
            self._read_class(scope_name, declared)
        for alias in scope.using_alias:
            if is_options(alias.alias):
                self.options[alias.alias] = self.options[bare(alias.type)]

    def _read_class(self, scope: str, declared: simple.ClassScope, key: str = "") -> None:
        head = declared.class_decl
        name = last_name(head.typename)
        if name in spelling.SKIPPED or head.access not in (None, "public"):
            return
        fields = [
            Argument(one.name, bare(one.type), text_of(one.value), doc=prose(one.doxygen))
            for one in declared.fields
            if one.access == "public" and one.name
        ]
        base = last_name(head.bases[0].typename) if head.bases else None
        found = Class(name, scope, prose(head.doxygen), base, fields)
        (self.options if is_options(name) else self.classes)[key + name] = found
        self._aliases |= {one.alias: bare(one.type) for one in declared.using_alias}
        for inner in declared.classes:
            self._read_class(f"{scope}::{name}", inner, name)

    def _read_methods(self, declared: simple.ClassScope, header: str) -> None:
        if owner := self.classes.get(last_name(declared.class_decl.typename)):
            public = [one for one in declared.methods if one.access == "public"]
            for method in self._functions(public, f"{owner.scope}::{owner.name}", header):
                (owner.constructors if method.name == owner.name else owner.methods).append(method)

    def _functions(
        self, declared: list[types.Function] | list[types.Method], scope: str, header: str
    ) -> Iterator[Function]:
        doc = ""
        for one in declared:
            name = last_name(one.name)
            doc = prose(one.doxygen) or doc
            skipped = {name, f"{scope.rpartition('::')[2]}::{name}"} & spelling.SKIPPED
            if (
                skipped
                or one.template
                or one.deleted
                or name[0] == "~"
                or one.operator == "conversion"
            ):
                continue
            function = Function(name, scope, header, doc, bare(one.return_type), static=one.static)
            function.const = isinstance(one, types.Method) and one.const
            for parameter in one.parameters:
                self._take(function, parameter, {other.name for other in one.parameters})
            yield function

    def _take(self, function: Function, parameter: types.Parameter, names: set[str | None]) -> None:
        def add(argument: Argument) -> str:
            function.arguments.append(adapted(argument, function))
            return argument.passed.replace("{}", f"a{len(function.arguments) - 1}", 1)

        kind = self._aliases.get(bare(parameter.type), bare(parameter.type))
        if options := self.options.get(kind):
            positional = spelling.POSITIONAL.get(options.name, 0)
            taken = {renamed(name or "", function) for name in names}
            values = []
            for i, one in enumerate(options.fields):
                if one.name not in taken:
                    value = add(replace(one, keyword_only=i >= positional))
                    values.append(f".{one.name} = {value}")
            function.call.append(f"{kind}{{{', '.join(values)}}}")
        else:
            default = text_of(parameter.default)
            keyword_only = any(one.keyword_only for one in function.arguments)
            name = renamed(parameter.name or "", function)
            function.call.append(add(Argument(name, kind, default, keyword_only)))


def namespaces(
    scope: simple.NamespaceScope, name: str
) -> Iterator[tuple[str, simple.NamespaceScope]]:
    for inner_name, inner in scope.namespaces.items():
        if inner_name != "detail":
            full = f"{name}::{inner_name}".removeprefix("::")
            yield full, inner
            yield from namespaces(inner, full)


def renamed(name: str, function: Function) -> str:
    if not function.header.startswith(("autograd/ops/", "nn/loss.h")):
        return name
    return (spelling.PARAMETERS | spelling.PARAMETERS_OF.get(function.name, {})).get(name, name)


def adapted(argument: Argument, function: Function) -> Argument:
    """The argument in a type that Python can give."""
    if argument.type == "World":
        argument.type, argument.passed = "HeldWorld", "*{}.use()"
    elif argument.name in ("path", "folder"):
        from_hub = function.name in spelling.FROM_HUB
        argument.type = "std::filesystem::path"
        argument.passed = "found_folder({})" if from_hub else "{}.string()"
    elif argument.default and (
        argument.default.endswith("()") or argument.type in ("Ranks", "LineSearch")
    ):
        # Such a default is known only at the call, or is None in PyTorch.
        value = argument.default if argument.default != "{}" else f"{argument.type}()"
        argument.passed = f"{{}}.value_or({value})"
        argument.type, argument.default = f"std::optional<{argument.type}>", "{}"
    elif argument.type == "Ranks":
        argument.type, argument.passed = "std::optional<Ranks>", "{}.value_or(Ranks())"
    return argument


def is_none(argument: Argument) -> bool:
    """Whether its default is None."""
    absent = ("Tensor", "Dims", "Generator*", "std::optional", "std::function")
    return argument.default in ("{}", "nullptr") and argument.type.startswith(absent)


def docstring(function: Function) -> str:
    described = [one for one in function.arguments if one.doc]
    options = [f"{one.name}: {' '.join(one.doc.split())}" for one in described]
    return "\n".join([function.doc, *([""] if options else []), *options])
