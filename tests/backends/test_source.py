import codecs
from pathlib import Path

import pytest

from streamsched._compile.source import check_name, read_source
from streamsched._errors import CompileError

TEXT = "// Größe in µm\n__global__ void k(int* x) {\n    *x = 1;\n}\n"

SAVED_AS = {
    "utf-8": TEXT.encode(),
    "utf-8 with a mark": TEXT.encode("utf-8-sig"),
    "utf-16 with a mark": TEXT.encode("utf-16"),
    "big-endian utf-16 with a mark": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16": TEXT.encode("utf-16-le"),
    "big-endian utf-16": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "latin-1": TEXT.encode("latin-1"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "a DOS end mark": TEXT.encode() + b"\x1a",
}


@pytest.mark.parametrize("data", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    path = tmp_path / "k.cu"
    path.write_bytes(data)
    assert read_source(path).text == TEXT


def test_text_is_cleaned_as_a_file_is():
    source = read_source("\ufeff" + TEXT.replace("\n", "\r\n"))
    assert (source.text, source.name, source.folder) == (TEXT, "<source>", None)


def test_a_relative_path_keeps_its_meaning_when_the_directory_changes(tmp_path, monkeypatch):
    (tmp_path / "k.cu").write_text(TEXT, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    source = read_source(Path("k.cu"))
    assert (source.name, source.folder) == (str(tmp_path / "k.cu"), tmp_path)


def test_a_file_name_cannot_break_out_of_its_line_directive(tmp_path):
    path = tmp_path / 'a"b\\c\nint d;.cu'
    path.write_text("int x;")
    directive, text = read_source(path).located().splitlines()[:2]
    assert directive.endswith('a\\"b\\\\c?int d;.cu"')
    assert text == "int x;"


@pytest.mark.parametrize("name", ["absent.cu", "."])
def test_an_unreadable_file_is_named(tmp_path, name):
    with pytest.raises(CompileError, match="cannot read") as caught:
        read_source(tmp_path / name)
    assert str(tmp_path / name) in str(caught.value)


@pytest.mark.parametrize("data", [b"\x7fELF\2\1\1" + bytes(200), bytes(64), b"\x89PNG\r\n\0\0\0\r"])
def test_a_binary_file_is_refused(tmp_path, data):
    path = tmp_path / "k.cu"
    path.write_bytes(data)
    with pytest.raises(CompileError, match=r"binary data.*load_module"):
        read_source(path)


def test_a_file_name_given_as_text_asks_for_a_path():
    with pytest.raises(CompileError, match=r"pass Path\('kernels/blur.cu'\)"):
        read_source("kernels/blur.cu")


@pytest.mark.parametrize(
    "name",
    [
        "k",
        "_k2",
        "a::b::k",
        "::k",
        "größe",
        "k<float>",
        "k <unsigned int, -4>",
        "k<a<b<c>>, (1+2)>",
    ],
)
def test_a_cpp_name_is_accepted(name):
    assert check_name(name) == name


@pytest.mark.parametrize(
    "name",
    ["", "2k", "a b", "k()", "k;int x", "k\n#error", 'k<"a">', "k<int", "k<a>+j<b>", "k<a),(b>"],
)
def test_anything_but_a_name_is_refused(name):
    with pytest.raises(ValueError, match="is not a kernel name"):
        check_name(name)
