import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import streamsched as ss

from .images import Image, assert_edges, picture
from .support import ON_DEVICES, load, run

pytestmark = ON_DEVICES
edges = load("edges", "tqdm", "skimage")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my images é").mkdir()
    return tmp_path / "my images é"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results" / "edges"


def write_every_kind(folder):
    """Return the grey levels that each file shows, by its stem."""
    grey, shown = picture(), {}

    def write(name, image, expected, **options):
        image.save(folder / name, **options)
        shown[name.rpartition(".")[0]] = expected

    write("grey.png", Image.fromarray(grey), grey / 255)
    write("upper.case.BMP", Image.fromarray(grey), grey / 255)
    write("bits.png", Image.fromarray(grey > 128), grey > 128)
    write("cmyk.tif", Image.fromarray(grey).convert("CMYK"), grey / 255)
    write("float.tif", Image.fromarray(np.float32(grey / 255)), grey / 255)
    for height, width in ((1, 1), (1, 40), (33, 1), (16, 32)):
        small = picture(height, width)
        write(f"{height}x{width}.png", Image.fromarray(small), small / 255)

    rgb = Image.fromarray(np.dstack([picture(seed=seed) for seed in range(3)]))
    write("rgb.png", rgb, np.asarray(rgb.convert("L")) / 255)
    palette = Image.fromarray(255 - grey)
    palette.putpalette(np.arange(255, -1, -1, "int16").repeat(3).astype("uint8").tobytes())
    write("palette.png", palette, grey / 255)

    deep = grey.astype("uint16") * 250 + 99
    write("deep.png", Image.fromarray(deep), deep / 65535)
    write("deep-pgm.pgm", Image.fromarray(deep), deep / 65535)
    write("big-endian.tif", Image.fromarray(deep.astype(">u2")), deep / 65535)

    opaque = picture(seed=5) > 128
    alpha, on_white = np.uint8(255) * opaque, np.where(opaque, grey / 255, 1)
    write("rgba.png", Image.fromarray(np.dstack([grey, grey, grey, alpha])), on_white)
    write("grey-alpha.png", Image.fromarray(np.dstack([grey, alpha])), on_white)

    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: turn it clockwise to view it.
    for name in ("sideways.png", "sideways-tiff.tif"):
        write(name, Image.fromarray(np.rot90(grey)), grey / 255, exif=exif)
    return shown


async def test_every_kind_of_image_matches_scipy(rig, folder, out):
    shown = write_every_kind(folder)
    async with ss.Scheduler(rig.devices[0]) as sched:
        assert await edges.find_edges(sched, edges.plan(folder, out)) == []
    assert {path.stem for path in out.iterdir()} == set(shown)
    for stem, grey in shown.items():
        assert_edges(out / f"{stem}.png", grey)


def test_with_no_folder_the_photographs_match_scipy(out):
    result = run("edges", "--out", out, "--trace", out / "trace.svg")
    jobs = edges.plan(None, out)
    assert len(jobs) >= 10
    assert f"{len(jobs)} of {len(jobs)} images" in result.stdout
    for source, target in jobs:
        assert_edges(target, edges.read_grey(source))
    assert "sobel" in "".join(ET.parse(out / "trace.svg").getroot().itertext())


def test_damaged_images_are_named_and_other_files_ignored(folder, out):
    for name in ("a.png", "cut.png", "z.png"):
        Image.fromarray(picture()).save(folder / name)
    (folder / "cut.png").write_bytes((folder / "cut.png").read_bytes()[:300])
    (folder / "empty.jpg").touch()
    for name in ("notes.txt", "._a.png", "Thumbs.db"):
        (folder / name).write_text("no image")
    (folder / "folder.png").mkdir()

    result = run("edges", folder, "--out", out, "--trace", out.parent / "t.json", status=1)
    cut, empty = result.stderr.splitlines()
    assert "cut.png" in cut
    assert "empty.jpg" in empty
    assert sorted(path.name for path in out.iterdir()) == ["a.png", "z.png"]
    assert_edges(out / "z.png", picture() / 255)
    events = json.loads((out.parent / "t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("blur") == 2


def test_inputs_with_one_stem_get_a_result_each(folder, out):
    for name in ("a.jpg", "a.png", "A.bmp", "a-jpg.gif", "b.png"):
        (folder / name).touch()
    assert {job.source.name: job.target.name for job in edges.plan(folder, out)} == {
        "A.bmp": "A-bmp.png",
        "a-jpg.gif": "a-jpg.png",
        "a.jpg": "a-jpg_.png",
        "a.png": "a-png.png",
        "b.png": "b.png",
    }


def test_no_input_is_overwritten_even_through_a_link(folder, out):
    out.mkdir(parents=True)
    (out / "a.png").touch()
    (folder / "a.png").symlink_to(out / "a.png")
    (folder / "b.png").touch()
    (out / "b.png").hardlink_to(folder / "b.png")
    assert [job.target.name for job in edges.plan(folder, out)] == ["a_.png", "b_.png"]
    with pytest.raises(ValueError, match="would overwrite the images"):
        edges.plan(folder, folder / ".." / folder.name)


def test_a_mistake_on_the_command_line_is_explained(folder, out):
    assert "has no images" in run("edges", folder, "--out", out, status=2).stderr
    assert "No such file" in run("edges", folder / "missing", "--out", out, status=2).stderr
    assert ".svg or .json" in run("edges", "--out", out, "--trace", "t.txt", status=2).stderr
    assert not out.exists()
