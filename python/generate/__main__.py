import argparse
from pathlib import Path

from . import bindings, exports, wrappers
from .headers import Library

parser = argparse.ArgumentParser(description="Writes the bindings of the public headers.")
parser.add_argument("root", type=Path, help="the project's folder")
parser.add_argument("cpp", type=Path, help="the C++ file to write")
parser.add_argument("python", type=Path, help="the package's folder, for its generated modules")
parser.add_argument("headers", nargs="+")
arguments = parser.parse_args()

headers = [header for header in arguments.headers if not header.startswith("include/")]
library = Library(arguments.root, headers)
arguments.cpp.write_text(bindings.source(library, headers), "utf-8")
modules = {"_generated.py": wrappers.source(library)} | exports.modules(library)
for name, text in modules.items():
    (arguments.python / name).write_text(text, "utf-8")
