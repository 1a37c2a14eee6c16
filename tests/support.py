"""Test dependencies: a missing one skips on a developer's machine, and fails in CI."""

import importlib
import importlib.util
import os

import pytest

#: Starts the reason for such a skip. The run ends by listing them.
MISSING = "missing test dependency: "
#: The packages of modules that the `test` extra may lack.
_APART = {name: name for name in ("torch", "transformers", "triton", "mypy")}
_APART |= {name: name for name in ("tensordict", "torch_geometric", "torchdata")}
_APART["skimage"] = "scikit-image"


def require(condition, reason):
    """`reason` says what is missing, and how to get it."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(MISSING + reason, pytrace=False)
    pytest.skip(MISSING + reason, allow_module_level=True)


def require_installed(name):
    try:
        found = importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        found = False
    package = _APART.get(name.partition(".")[0], "-e '.[test]'")
    require(found, f"the module {name} is not installed; pip install {package}")


def require_module(name):
    require_installed(name)
    return importlib.import_module(name)
