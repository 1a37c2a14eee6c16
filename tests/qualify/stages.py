"""The stages, in order of value. Each is a selection of tests."""

from typing import NamedTuple


class Stage(NamedTuple):
    name: str
    what: str
    #: Seconds after which it is taken to hang.
    deadline: float
    #: For pytest.
    arguments: tuple[str, ...]


def _checks(name, *more):
    return (f"tests/qualify/checks/{name}.py", *more)


def _beside(name, title):
    what = f"{title} beside us: held producers and consumers, with a control for each edge"
    return Stage(name, what, 90, _checks(f"beside/{name}"))


_CONFORMANCE = (
    "tests/conformance",
    "tests/webgpu",
    "tests/test_trace.py",
    "tests/test_processes.py",
    "tests/properties/test_corners.py",
    "tests/properties/test_growth.py",
    "tests/properties/test_interrupts.py",
    "tests/examples/test_numerics.py",
)

STAGES = (
    Stage("basics", "doctor, the quickstart and edges.py", 90, _checks("basics")),
    Stage("facts", "What the stand-in drivers assume, measured", 150, _checks("facts/compare")),
    Stage(
        "instructions",
        "The CPU device against the card, on edge values",
        90,
        _checks("instructions"),
    ),
    _beside("torch", "PyTorch"),
    Stage("models", "Stateful models, downloads and the mover", 150, ("tests/pytorch",)),
    Stage("programs", "The README's code, and PyTorch's examples", 120, _checks("programs")),
    _beside("cupy", "CuPy"),
    _beside("triton", "Triton"),
    _beside("bare", "Code on the bare driver"),
    Stage("conformance", "The conformance suite", 240, _CONFORMANCE),
    Stage(
        "races",
        "Random programs against NumPy, also on buffers large enough to race",
        150,
        _checks("races", "tests/properties/test_programs.py", "tests/properties/test_mirrors.py"),
    ),
    Stage(
        "kernels",
        "Triton's kernels through launch, and the recipes for other libraries' kernels",
        120,
        _checks("recipes", "tests/triton", "tests/test_recipes.py"),
    ),
    Stage("benchmark", "The benchmark's rows that run on the device", 180, _checks("benchmark")),
    Stage("faults", "Device faults, and running out of memory", 120, _checks("faults")),
)
