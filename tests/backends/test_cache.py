import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamsched._compile import cache
from streamsched._compile.source import read_source

from .gpu_support import cache_folder, run_python  # noqa: F401


class Counting:
    """A compiler whose output says how often it has run."""

    def __init__(self):
        self.runs = 0

    def build(self):
        self.runs += 1
        return b"build %d" % self.runs

    def __call__(self, source="int x;", options=(), identity=("cc 1",)):
        return cache.cached(self.build, [read_source(source)], options, identity)


@pytest.fixture
def compiler():
    return Counting()


@pytest.fixture
def entries(request):
    folder = request.getfixturevalue("cache_folder")
    return lambda: sorted(folder.iterdir())


def test_the_same_inputs_are_built_once(compiler):
    assert [compiler(), compiler()] == [b"build 1", b"build 1"]


@pytest.mark.parametrize(
    "change",
    [
        {"source": "int y;"},
        {"options": ["-O1"]},
        {"identity": ["cc 2"]},
        {"identity": ["cc", " 1"]},
    ],
)
def test_any_changed_input_is_built_afresh(compiler, change):
    compiler()
    assert compiler(**change) == b"build 2"
    assert compiler() == b"build 1"


@pytest.mark.parametrize(
    "directive",
    [
        '#include "a.h"',
        "  #  include <a.h>",
        '/* c */ #include /* d */ "a.h"',
        '#inc\\\nlude "a.h"',
    ],
)
def test_an_edit_to_a_nested_header_is_seen_despite_its_timestamp(compiler, tmp_path, directive):
    (tmp_path / "sub").mkdir()
    (tmp_path / "k.cu").write_text(directive)
    (tmp_path / "a.h").write_text('#include "sub/b.h"')
    (tmp_path / "sub/b.h").write_text('#include "../a.h"\n#include "c.h"')
    inner = tmp_path / "sub/c.h"
    inner.write_text("int one;")
    assert compiler(tmp_path / "k.cu") == compiler(tmp_path / "k.cu") == b"build 1"
    before = inner.stat()
    inner.write_text("int two;")
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiler(tmp_path / "k.cu") == b"build 2"


@pytest.mark.parametrize("spelling", [["-I{}"], ["-I", "{}"], ["-I {}"], ["--include-path={}"]])
def test_a_header_that_appears_on_the_search_path_is_seen(compiler, tmp_path, spelling):
    options = [option.format(tmp_path) for option in spelling]
    source = "#if __has_include(<tuning.h>)\n#endif"
    compiler(source, options)
    (tmp_path / "tuning.h").touch()
    assert compiler(source, options) == b"build 2"


def test_a_header_that_an_option_forces_is_followed(compiler, tmp_path):
    header = tmp_path / "forced.h"
    header.write_text("int one;")
    compiler(options=["-include", str(header)])
    header.write_text("int two;")
    assert compiler(options=["-include", str(header)]) == b"build 2"


def test_a_header_named_by_a_macro_is_never_cached(compiler):
    assert [compiler("#include CONFIG"), compiler("#include CONFIG")] == [b"build 1", b"build 2"]


def test_a_header_saved_during_the_build_leaves_no_entry(compiler, tmp_path):
    header, path = tmp_path / "a.h", tmp_path / "k.cu"
    path.write_text('#include "a.h"')
    header.write_text("int one;")
    cache.cached(lambda: b"%d" % header.write_text("int two;"), [read_source(path)], (), ["cc 1"])
    header.write_text("int one;")
    assert compiler(path) == b"build 1"


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-1], lambda d: d[:-1] + b"7"])
def test_a_damaged_entry_is_rebuilt_and_replaced(compiler, entries, damage):
    compiler()
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiler(), compiler()] == [b"build 2", b"build 2"]


def test_another_programs_entry_is_not_mistaken_for_ours(compiler, entries):
    compiler("int x;")
    compiler("int y;")
    first, second = entries()
    one, two = first.read_bytes(), second.read_bytes()
    first.write_bytes(two)
    second.write_bytes(one)
    assert compiler("int x;") == b"build 3"


def test_an_unusable_folder_only_costs_speed(compiler, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STREAMSCHED_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert [compiler(), compiler()] == [b"build 1", b"build 2"]


def test_the_folder_is_private(compiler):
    compiler()
    assert stat.S_IMODE(cache.cache_folder().stat().st_mode) == 0o700


def test_the_entry_unused_for_longest_makes_room(compiler, entries, monkeypatch):
    compiler("int used;")
    compiler("int unused;")
    for entry in entries():
        os.utime(entry, (1, 1))
    monkeypatch.setattr(cache, "MAX_BYTES", sum(entry.stat().st_size for entry in entries()))
    compiler("int used;")
    compiler("int newest;")
    assert [compiler("int used;"), compiler("int unused;")] == [b"build 1", b"build 4"]


def test_racing_processes_read_whole_entries_and_leave_no_scratch(entries):
    code = """
        from streamsched._compile.cache import cached
        for n in range(40):
            payload = bytes([n]) * 100_000
            assert cached(lambda: payload, [], [], [str(n)]) == payload
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_python, [code] * 3))
    assert len(entries()) == 40
