"""The public surface, the layers beneath it, and choosing a device."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pytest

import streamsched as ss
from tests.backends.gpu_support import run_python

PACKAGE = Path(ss.__file__).parent
PUBLIC_MODULES = ("streamsched", "streamsched.testing", "streamsched.interop", "streamsched.dask")

#: A package imports only those before it, and the features import none of each other.
LAYERS = (
    "_plan", "_ptx", "_compile", "_backends", "_engine", "_memory", "_torch", "_runtime", "_arrays",
    "_containers", "_kernels", "_calls", "_mirrors",
)  # fmt: skip
FEATURES = ("_feeds", "_graphs", "_trace", "_triton")
VENDORS = ("cuda", "hip", "rocm")
LOOPS = ("anyio", "asyncio", "trio")
#: What a package may not import from outside, if not just the vendors' bindings.
BANNED = {
    "_compile": LOOPS,
    "_backends": LOOPS,
    "_engine": LOOPS + VENDORS,
    "_memory": LOOPS + VENDORS,
}


def imports_of(path):
    """Yield the full name of each module that a Python or Cython file imports, in parts."""
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    pattern = r"^ *(?:from (\.*)([\w.]*) (c?)import |c?import ([\w.]+))"
    for dots, module, compiled, plain in re.findall(pattern, path.read_text("utf-8"), re.M):
        base = package[: len(package) + 1 - len(dots)] if dots else ()
        yield [*base, *filter(None, (module or plain).split("."))], bool(compiled)


def layers_below(layer):
    return LAYERS[: LAYERS.index(layer)] if layer in LAYERS else LAYERS


def test_every_package_has_its_place():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages == {*LAYERS, *FEATURES, "_bench", "_cli", "testing"}


@pytest.mark.parametrize("layer", LAYERS + FEATURES)
def test_imports_follow_the_layers_and_go_through_their_front_doors(layer):
    paths = [
        path for kind in ("py", "pyx", "px[di]") for path in (PACKAGE / layer).rglob(f"*.{kind}")
    ]
    assert paths
    for path in paths:
        for (first, *rest), compiled in imports_of(path):
            assert first not in BANNED.get(layer, VENDORS), path
            if first == "streamsched" and rest and rest[0] not in (layer, "_errors"):
                assert rest[0] in layers_below(layer), path
                # Cython has to name the module that declares a class.
                assert compiled or len(rest) == 1, path


@pytest.mark.parametrize("layer", ["_plan", "_backends", "_engine", "_memory"])
def test_the_engines_cpp_includes_only_lower_layers_and_the_standard_library(layer):
    folder = PACKAGE / layer
    paths = [*folder.glob("*.cpp"), *folder.glob("*/driver.*[hp]"), *folder.glob("*.h")]
    assert paths
    for path in paths:
        for bracket, name in re.findall(r'^#include (["<])(.*).$', path.read_text("utf-8"), re.M):
            if bracket == "<":
                assert "." not in name, path
            else:
                assert name.split("/")[0] in (layer, *layers_below(layer)), path


def describe(name, thing):
    """Yield a line for a public name, and one for each public member of a class."""
    if not inspect.isclass(thing):
        yield name + signature(thing) if callable(thing) else name
        return
    bases = [base.__name__ for base in thing.__bases__ if issubclass(base, BaseException)]
    built_by_users = name.endswith(("Scheduler", "Simulator", "CostModel", "Plugin"))
    yield name + (signature(thing) if built_by_users else f"({', '.join(bases)})" if bases else "")
    fields = (
        [field.name for field in dataclasses.fields(thing)]
        if dataclasses.is_dataclass(thing)
        else []
    )
    for member in sorted({*vars(thing), *fields}):
        if not member.startswith("_") or member in PROTOCOLS:
            value = vars(thing).get(member)
            yield f"{name}.{member}" + (
                signature(getattr(thing, member)) if inspect.isroutine(value) else ""
            )


PROTOCOLS = (
    "__aenter__", "__await__", "__cuda_array_interface__", "__cuda_stream__", "__dlpack__",
    "__dlpack_device__", "__getitem__", "__iter__", "__len__",
)  # fmt: skip


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=inspect.Parameter.empty) for one in parameters]
    return str(inspect.Signature(bare)) + " async" * inspect.iscoroutinefunction(function)


def public_surface():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for returned in (
        "_scheduler.Statistics",
        "_arrays.MemoryStatistics",
        "_kernels.KernelAttributes",
    ):
        yield from _describe_returned(returned)
    for returned in ("_trace.Trace", "_trace.Span"):
        yield from _describe_returned(returned)
    for returned in ("Limits", "Clocks"):
        yield from _describe_returned(f"_backends.device.{returned}")


def _describe_returned(path):
    module, name = path.rsplit(".", 1)
    return describe(name, getattr(importlib.import_module(f"streamsched.{module}"), name))


def test_the_public_names_and_signatures_are_the_released_ones():
    pinned = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert list(public_surface()) == pinned


def test_importing_loads_no_driver_and_the_pytest_plugin_next_to_nothing():
    code = """
    import sys
    import streamsched._pytest_plugin
    print("numpy" in sys.modules)
    from streamsched import *
    vendors = "cuda", "hip", "rocm", "torch", "triton", "wgpu"
    print([name for name in vendors if name in sys.modules])
    """
    assert run_python(code) == "False\n[]\n"


@pytest.mark.parametrize(
    ("kind", "words", "arguments"),
    [
        (ValueError, "no device", {"device": "gpu"}),
        (ValueError, "no device", {"device": "cpu:-1"}),
        (ValueError, "empty", {"device": []}),
        (ValueError, "twice", {"device": ["cpu", "cpu:0"]}),
        (TypeError, "name or a Device", {"device": 0}),
        (ValueError, "streams", {"streams": 0}),
        (TypeError, "max_pending", {"max_pending": 1.5}),
        (ValueError, "fraction", {"memory_limit": 1e9}),
        (ValueError, "close_timeout", {"close_timeout": float("nan")}),
    ],
)
def test_bad_options_are_refused(kind, words, arguments):
    with pytest.raises(kind, match=words):
        ss.Scheduler(**{"device": "cpu"} | arguments)


def test_the_environment_replaces_auto_and_nothing_else(monkeypatch):
    monkeypatch.setenv("STREAMSCHED_DEVICE", "cpu:2, cpu:1")
    assert list(map(str, ss.Scheduler().devices)) == ["cpu:2", "cpu:1"]
    assert str(ss.Scheduler("cpu").current_device) == "cpu:0"
    monkeypatch.setenv("STREAMSCHED_DEVICE", "cdua")
    with pytest.raises(ValueError, match="STREAMSCHED_DEVICE=cdua"):
        ss.Scheduler()


@pytest.mark.on("cuda")
def test_auto_warns_when_it_passes_over_an_installed_driver(rig):
    code = f"""
    import ctypes, sys, warnings
    ctypes.CDLL({str(rig.driver.path)!r})
    sys.modules["cuda"] = sys.modules["hip"] = sys.modules["rocm"] = None
    import streamsched as ss
    with warnings.catch_warnings(record=True) as caught:
        print(ss.Scheduler().current_device, "streamsched[cuda]" in str(caught[0].message))
    """
    assert run_python(code) == "cpu:0 True\n"
