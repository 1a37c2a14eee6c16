"""Test dependencies: a missing one skips on a developer's machine, and fails in CI."""

import importlib
import importlib.util
import os

import pytest


def require(condition, reason):
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"missing test dependency: {reason}", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def require_module(name):
    try:
        found = importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        found = False
    require(found, f"the module {name} is not installed")
    return importlib.import_module(name)
