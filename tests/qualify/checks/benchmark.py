"""The benchmark, a row at a time. A wrong result fails; a missed target is only reported."""

import pytest

import streamsched as ss
from streamsched._bench import report
from streamsched._bench.bench import Bench
from tests import standin
from tests.benchmarks import ROWS

# PyTorch and CuPy warn of things that are no fault of ours.
pytestmark = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.filterwarnings("default")]

_benches = {}


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.runs_on == "device"], ids=lambda row: row.name
)
async def test_row(backend, row, record_property):
    if backend not in _benches:
        quick = backend == "cpu" or standin.rehearsed() is not None
        _benches[backend] = Bench(ss.Scheduler(backend.split(",")).current_device, quick)
    bench = _benches[backend]
    result = await report.run(bench, row)
    if result.figures is None:
        pytest.skip(result.skipped)
    found = result.to_json() | {"quick": bench.quick}
    for key in [
        "name",
        "ours",
        "peer",
        "unit",
        "ratio",
        "met",
        "against",
        "source",
        "quick",
        "details",
    ]:
        record_property(key, found[key])
    assert result.figures.ours > 0 or row.name.startswith(("wake", "idle"))
