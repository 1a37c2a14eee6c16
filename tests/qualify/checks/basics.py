"""What a new user runs first."""

import re

import pytest

from tests.examples import images
from tests.examples.support import load

from .support import python


def test_the_doctor_finds_nothing_wrong(backend):
    output = python("-m", "streamsched", "doctor", device=backend)
    for name in backend.split(","):
        assert re.search(rf"^{name}(:0)?: .*\n(  ok .*\n){{4}}", output, re.M), output


@pytest.mark.needs("cuda_source")
def test_the_quickstart_prints_its_sums(backend):
    numbers = python("examples/quickstart.py", device=backend).strip("[]\n").replace("...", "")
    assert [float(word) for word in numbers.split()] == [0, 2, 4, 2097146, 2097148, 2097150]


def test_the_photographs_have_the_edges_that_scipy_finds(backend, tmp_path, record_property):
    edges = load("edges", "skimage", "tqdm")
    output = python("examples/edges.py", "--out", tmp_path, device=backend)
    assert f"on {backend.split(',')[0]}" in output
    jobs = edges.plan(None, tmp_path)
    for source, target in jobs:
        images.assert_edges(target, edges.read_grey(source))
    record_property("photographs compared", len(jobs))
