"""`ranks/` runs under mpirun, and the rest as one process. CMakeLists.txt sets the variables."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import shardgrad as sg

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def float64():
    sg.set_default_dtype(sg.float64)
    sg.manual_seed(0)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def fixtures():
    return ROOT / "tests" / "samples" / "fixtures"


@pytest.fixture(scope="session")
def optional():
    """Imports a package that the tests can do without, unless they are told that it is there."""
    strict = os.environ.get("SHARDGRAD_TEST_EXTRAS")
    return importlib.import_module if strict else pytest.importorskip


@pytest.fixture
def torch(optional):
    module = optional("torch")
    module.set_default_dtype(module.float64)
    module.manual_seed(0)
    return module


@pytest.fixture
def python(tmp_path):
    """Runs Python with these arguments in a new folder, on some ranks or without mpirun."""

    def run(*arguments, ranks=0, **variables):
        launcher = [ROOT / "scripts" / "mpirun", "-n", str(ranks)] if ranks else []
        command = [*launcher, sys.executable, *arguments]
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=100,
        )

    return run
