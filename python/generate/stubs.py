"""Writes the type stubs of the compiled module, which must be importable, into a folder."""

import inspect
import re
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

from nanobind import stubgen

from shardgrad import _core


def as_own(function: Any, name: str) -> Any:
    """A method that the package has added, as one that the class had from the start."""
    own = FunctionType(
        function.__code__, function.__globals__, name, function.__defaults__, function.__closure__
    )
    own.__module__, own.__doc__, own.__kwdefaults__ = (
        _core.__name__,
        function.__doc__,
        function.__kwdefaults__,
    )
    own.__annotations__ = {
        key: inspect.formatannotation(kind) for key, kind in function.__annotations__.items()
    }
    own.__annotations__.pop(function.__code__.co_varnames[0], None)
    return own


for module in (_core, _core.linalg, _core.models, _core.nn):
    for _, kind in inspect.getmembers(module, inspect.isclass):
        for name, member in list(vars(kind).items()):
            if isinstance(member, FunctionType) and member.__module__.startswith("shardgrad."):
                setattr(kind, name, as_own(member, name))
                getattr(kind, name).__module__ = module.__name__
            elif isinstance(member, property) and isinstance(member.fget, FunctionType):
                setattr(
                    kind,
                    name,
                    property(*(one and as_own(one, name) for one in (member.fget, member.fset))),
                )

folder = Path(sys.argv[1])
stubgen.main(
    [
        "--quiet",
        "--recursive",
        "--include-private",
        "--module",
        _core.__name__,
        "--output-dir",
        str(folder),
    ]
)

# Ops and methods such as `slice` and `float` hide the built-in types of those names.
stub = folder / "_core" / "__init__.pyi"
hidden = re.compile(r"(?<=[\[ ])(?<!def )(bool|float|slice)\b(?!\()")
lines = stub.read_text("utf-8").splitlines()
lines = [
    hidden.sub(r"builtins.\1", line) if line.lstrip().startswith("def ") else line for line in lines
]
stub.write_text("\n".join(["import builtins", *lines, ""]), "utf-8")
