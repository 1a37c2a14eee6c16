"""Every Python block in the README and the docs runs, and every link leads somewhere."""

import re
from pathlib import Path

import pytest

from tests import webgpu
from tests.backends.gpu_support import run_python
from tests.support import require_installed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# A page's blocks share their names, and may await at the top level.
RUNNER = """
import ast, inspect, os, anyio
os.chdir({folder!r})
source = compile({source!r}, {name!r}, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if source.co_flags & inspect.CO_COROUTINE:
    anyio.run(eval, source, {{"__name__": "__main__"}})
else:
    exec(source, {{"__name__": "__main__"}})
print("the end")
"""


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def program(page, folder):
    """Return a program that runs a page's blocks in that folder, and prints "the end"."""
    source = "\n".join(blocks(page))
    (folder / page.name).write_text(source, "utf-8")  # Triton reads a kernel's source.
    return RUNNER.format(folder=str(folder), source=source, name=page.name)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    source = "\n".join(blocks(page))
    imported = re.findall(r"^\s*(?:import|from) (\w+)", source, re.M)
    for module in sorted({*imported, *re.findall(r"with_(torch)", source)}):
        require_installed(module)
    if '"webgpu"' in source:
        webgpu.device()
    code = program(page, tmp_path)
    assert run_python(code, STREAMSCHED_DEVICE="cpu", PYTHONPATH=str(ROOT)).endswith("the end\n")


def test_the_readmes_kernel_is_the_quickstart():
    assert blocks(ROOT / "README.md")[-1] in (ROOT / "examples/quickstart.py").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("row", "headline"),
    [
        ("pipeline", "three equal stages"),
        ("launch-2us", "tracked launch"),
        ("workers-torch", "loop with `prefetch`"),
        ("model", "request to a model"),
        ("model-torch", "with CUDA PyTorch"),
        ("overlap-torch", "Unbatched requests"),
        ("batch-rate", "from 64 clients"),
    ],
)
def test_the_readmes_headlines_are_the_measured_figures_rounded(row, headline):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    table = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    quoted = re.search(rf"{headline}.*?\| (\d+\.(\d+))x", readme)
    measured = re.search(rf"^\| {row} .*?\| ([\d.]+)x", table, re.M)
    assert float(quoted[1]) == round(float(measured[1]), len(quoted[2]))


def test_the_references_signatures_are_the_real_ones():
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    text = " ".join(" ".join(re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)).split())
    pinned = (ROOT / "tests/public_api.txt").read_text().replace("'", '"').replace("self, ", "")
    owners = {"ss": "streamsched", "sched": "Scheduler", "interop": "interop"}
    found = re.findall(r"\b(ss|sched|interop)(\.\w+\(.*?\))", text.replace("100_000", "100000"))
    assert len(found) > 10
    assert [rest for owner, rest in found if owners[owner] + rest not in pinned] == []
