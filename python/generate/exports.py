"""Writes the modules that list what the package passes on as it is."""

import ast
from pathlib import Path

from .headers import Library

PACKAGE = Path(__file__).parent.parent / "shardgrad"
# The modules whose names take the place of the library's own in `shardgrad`.
OWN = ["_creation", "_files", "_spelling", "_world", "func", "utils/checkpoint"]


def defined_in(*modules: str) -> set[str]:
    names = set()
    for module in modules:
        for node in ast.parse((PACKAGE / f"{module}.py").read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.add(node.name)
            elif isinstance(node, ast.Assign):
                names |= {one.id for one in node.targets if isinstance(one, ast.Name)}
    return names


def listing(source: str, names: set[str]) -> str:
    return f"from {source} import {', '.join(sorted(names))}\n\n__all__ = {sorted(names)}\n"


def modules(library: Library) -> dict[str, str]:
    def classes(scope: str) -> set[str]:
        return {
            one.name for one in library.classes.values() if one.scope == scope and one.constructors
        }

    functions = [
        one for one in library.functions if one.scope == "shardgrad" and one.name.isidentifier()
    ]
    records = {one.name for one in library.classes.values() if one.scope == "shardgrad"}
    ops = {one.name for one in functions if one.header.startswith(("autograd/ops/", "nn/loss.h"))}
    return {
        "_library.py": listing(
            "._core", ({one.name for one in functions} | records) - defined_in(*OWN)
        ),
        "_functional.py": listing("._core", ops - defined_in("nn/functional")),
        "_layers.py": listing("._generated", classes("shardgrad::nn") - defined_in("nn/sequences")),
        "_optimizers.py": listing("._generated", classes("shardgrad::optim")),
    }
