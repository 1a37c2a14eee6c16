"""WGSL kernels: their arguments, their blocks, and all that is refused."""

import numpy as np
import pytest

import streamsched as ss
from streamsched._backends.webgpu import compiler
from tests.webgpu import MARKS, TWINS

pytestmark = MARKS

TYPED = """
/* @group(0) @binding(0) var<storage, read_write> ghost: array<u32>; /* nested */ */
alias Points = array<vec3f>;
struct Options { scale: f32, shift: vec2<f32>, count: u32 }
struct Wrapped { values: array<f32> }
const LAST = 2 + 1;

@binding(LAST) @group(1,) var<storage, read_write,> out: Wrapped; // var<storage, read>
@group(1) @binding(1) var<uniform> unused: i32;
@group(0) /* @binding(9) */ @binding(7) var < storage > points: Points;
@group(1) @binding(0) var<uniform> options: Options;
@group(1) @binding(2) var<uniform> lanes: vec3u;

@workgroup_size(2, 2) @compute
fn typed(@builtin(local_invocation_index) i: u32) {
    let view: ptr<storage, Points> = &points;
    if i < options.count {
        out.values[i] = (*view)[i].z * options.scale + options.shift.y + f32(lanes.z);
    }
}"""
OPTIONS = np.dtype(
    {"names": ["scale", "shift", "count"], "formats": ["f4", "2f4", "u4"], "offsets": [0, 8, 16]}
    | {"itemsize": 24}
)

ODDS = """
@id(7) override WIDTH: u32;
override START = 0u;
@group(0) @binding(0) var<storage, read_write> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> b: array<u32>;
@group(0) @binding(1) var<storage, read> four: array<u32, 4>;

struct Ids { @builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) block: vec3u }
struct Tally { total: atomic<u32>, seen: array<array<vec2u, 2>, 3> }
var<workgroup> tally: Tally;
var<workgroup> slots: array<u32, WIDTH * 100>;

@compute @workgroup_size(WIDTH)
fn count(ids: Ids) {
    atomicAdd(&tally.total, 1 + slots[ids.thread * 100 + 99] + tally.seen[2][1].y);
    workgroupBarrier();
    slots[ids.thread * 100 + 99] = 1000;
    tally.seen[2][1].y = 1000;
    a[ids.block.x] = START + atomicLoad(&tally.total);
}

@compute @workgroup_size(1) fn measure() { a[0] = arrayLength(&b); }
@compute @workgroup_size(1) fn chase() { a[1] = 5; a[2] = b[1]; b[1] = 6; }
@compute @workgroup_size(1) fn last() { a[0] = four[3]; }
"""


@pytest.fixture
async def odds(sched):
    names = ["count", "measure", "chase", "last"]
    return await sched.compile_module(ODDS, names, options=["-DSTART=100"])


async def values(sched, array):
    return (await sched.to_host(array)).tolist()


async def test_a_matrix_takes_its_columns_only_with_their_padding(sched):
    source = """struct Pose { turn: mat3x3f }
        @group(0) @binding(0) var<uniform> pose: Pose;
        @group(0) @binding(1) var<storage, read_write> out: vec3f;
        @compute @workgroup_size(1) fn last() { out = pose.turn[2]; }"""
    last, out = await sched.compile(source, "last"), sched.zeros((1, 3), "float32")
    for packed in ("(3,3)f4, 3f4", "9f4, 3f4", "(3,3)f4, V12"):
        with pytest.raises(TypeError, match="padding at byte 12"):
            sched.launch(last, np.zeros((), packed), out, grid=1, block=1)
    pose = np.zeros((), [("turn", "f4", (3, 4))])
    pose["turn"][:, :3] = np.arange(9).reshape(3, 3)
    sched.launch(last, pose, out, grid=1, block=1)
    assert (await sched.to_host(out)).tolist() == [[6, 7, 8]]


async def test_arguments_follow_the_bindings_however_those_are_written(sched):
    typed = await sched.compile(TYPED, "typed")
    assert repr(typed) == (
        "<Kernel typed(points: Points, options: Options, unused: i32, lanes: vec3u, out: Wrapped)>"
    )
    points = sched.to_device(np.arange(16, dtype="float32").reshape(4, 4))
    out, options = sched.zeros(4, "float32"), np.array((2, (0, 0.5), 3), OPTIONS)[()]
    good = [points, options, -1, (0, 0, 100), out]
    for kind, words, place, wrong in [
        (TypeError, "16 bytes each", 0, sched.zeros((4, 3), "float32")),
        (TypeError, "float32 at byte 0, and the data int32", 0, points.view("int32")),
        (TypeError, "is 24 bytes, and got 16", 1, np.zeros((), "f4,2f4,u4")[()]),
        (TypeError, "uint32 at byte 16", 1, np.zeros((), "f4,f4,2f4,f4,f4")[()]),
        (ValueError, "cannot hold 2147483648", 2, 2**31),
        (ValueError, "cannot hold -1", 3, (0, 0, -1)),
        (TypeError, "got 2 lanes", 3, (0, 0)),
        (TypeError, "convert it to float32", 4, out.view("uint32")),
        (ValueError, "host memory", 4, await sched.pinned(4, "float32")),
    ]:
        with pytest.raises(kind, match=f"argument {place + 1} .*{words}"):
            sched.launch(typed, *good[:place], wrong, *good[place + 1 :], grid=1, block=(2, 2))
    sched.launch(typed, *good, grid=1, block=(2, 2))
    assert await values(sched, out) == [104.5, 112.5, 120.5, 0]


async def test_access_is_read_from_the_declaration(sched, odds):
    x, y = sched.zeros(4, "uint32"), sched.zeros(4, "uint32")
    with sched.capture() as graph:
        sched.launch(odds["last"], x[:1], y, grid=1, block=1)
        sched.launch(odds["last"], x[1:], y, grid=1, block=1)
        sched.launch(odds["measure"], sched.empty(1, "uint32"), y, grid=1, block=1)
    edges = [line.split("[")[0].strip(" ;") for line in graph.to_dot().splitlines() if "->" in line]
    assert sorted(edges) == ["t0 -> t2", "t1 -> t2"]


async def test_a_block_sets_overrides_and_workgroup_memory_starts_as_zeros(sched, odds):
    x = sched.zeros(40, "uint32")
    for width in (64, 3):
        sched.launch(odds["count"], x, grid=40, block=width)
        assert await values(sched, x) == [100 + width] * 40
    assert odds["count"].attributes.shared_memory == 64 * 400 + 64


async def test_a_launch_that_webgpu_would_not_take_is_refused(sched, odds):
    x, limits = sched.zeros(64, "uint32"), sched.current_device.limits
    for words, name, args, sizes in [
        (r"@workgroup_size, which is \(1, 1, 1\)", "last", (x, x), {"block": 2}),
        (r"@workgroup_size, which is \(2, 1, 1\)", "count", (x,), {"block": (2, 2)}),
        ("max_shared_memory", "count", (x,), {"block": limits.max_shared_memory // 400 + 1}),
        ("no dynamic shared memory", "last", (x, x), {"shared_memory": 4}),
        ("max_grid", "last", (x, x), {"grid": limits.max_grid[0] + 1}),
        ("cooperative", "last", (x, x), {"cooperative": True}),
        ("at least 16 bytes, and got 12", "last", (x, x[:3]), {}),
        ("at least 16 bytes, and got 0", "last", (x, None), {}),
        ("arrayLength in WGSL is never 0", "measure", (x, x[:0]), {}),
        ("overlaps a: ", "chase", (x, x[1:]), {}),
    ]:
        with pytest.raises(ValueError, match=words):
            sched.launch(odds[name], *args, **{"grid": 1, "block": 1} | sizes)
    sched.launch(odds["measure"], x[:0], x[:0], grid=0, block=1)
    assert await values(sched, x) == [0] * 64


async def test_an_array_that_fell_back_on_the_host_is_refused(device):
    async with ss.Scheduler(device, memory_limit=256, host_fallback=True) as sched:
        add, far = await sched.compile(TWINS, "add"), sched.zeros(100, "int32")
        with pytest.raises(ValueError, match="host memory"):
            sched.launch(add, far, 1, 100, grid=2, block=64)


async def test_sizes_past_the_devices_limits_are_refused(sched, odds):
    limits = sched.current_device.limits
    with pytest.raises(ss.OutOfMemoryError, match=f"max_array_bytes is {limits.max_array_bytes}"):
        sched.empty(limits.max_array_bytes + 1, "uint8")
    if limits.max_argument_bytes > 1 << 28:
        pytest.skip("the device binds too much to try")
    count, out = limits.max_argument_bytes // 4, sched.zeros(1, "uint32")
    x = sched.empty(count + 1, "uint32")
    with pytest.raises(ValueError, match="max_argument_bytes"):
        sched.launch(odds["measure"], out, x, grid=1, block=1)
    sched.copy(x[:: count // 4], np.arange(5, dtype="uint32"))
    sched.launch(odds["measure"], out, x[:count], grid=1, block=1)
    assert await values(sched, out) + await values(sched, x[:: count // 2]) == [count, 0, 2, 4]


@pytest.mark.parametrize("start", [0, 1])
async def test_a_slice_has_its_own_length_and_its_aliases_see_its_writes(sched, odds, start):
    x = sched.zeros(100, "uint32")
    part = x[start : start + 70]
    sched.launch(odds["measure"], part[:1], part[3:8], grid=1, block=1)
    sched.launch(odds["chase"], part, part[:2], grid=1, block=1)
    sched.launch(odds["chase"], part, part[64:], grid=1, block=1)
    expected = np.zeros(100)
    expected[start:][[0, 1, 65]] = 5, 5, 6
    assert await values(sched, x) == expected.tolist()
    sched.launch(odds["chase"], part, part[:2], grid=1, block=1)
    assert await values(sched, part[:3]) == [5, 6, 5]


async def test_an_empty_array_is_taken_and_a_stray_write_harms_no_other(sched):
    assign = await sched.compile(TWINS, "assign")
    x, ones = sched.zeros(64, "int32"), sched.to_device(np.ones(64, "int32"))
    sched.launch(assign, x[:0], None, 0, grid=1, block=64)
    sched.launch(assign, x[:0], ones, 64, grid=1, block=64)
    sched.launch(assign, x[:4], ones, 64, grid=1, block=64)
    assert await values(sched, x) == [1] * 4 + [0] * 60


HEAD = "@group(0) @binding(0) var<storage> x: array<u32>;\n"
MAIN = "@compute @workgroup_size(1) fn main() {"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (f"{HEAD}{MAIN}\nlet y = 1 +;\n}}", ":3: expected expression"),
        (f"{HEAD}{MAIN}\n\nx[0] = 1;}}", ":4: (.|\n)*not permitted"),
        (f"{HEAD}@compute @workgroup_size(9999) fn main() {{}}", ":2: .*max_block"),
        (f"var<workgroup> w: array<u32, 1 << 20>;\n{MAIN} w[0] = 1; }}", ":2: .*max_shared_memory"),
        (f"@group(0) @binding(0) var t: texture_1d<f32>;\n{MAIN} _ = t; }}", ":1: t is no buffer"),
        (f"override N: u32;\n{MAIN} _ = N; }}", ": .*N"),
        ("@compute @workgroup_size(1) fn other() {}", " has no @compute .* 'main'; it has other"),
        ("", " has no @compute entry point"),
        ("#version 450\nvoid main() {}", ":1: expected"),
        ('extern "C" __global__ void main(int* x) {}', " is CUDA C\\+\\+, and webgpu:. takes"),
    ],
)
async def test_bad_source_names_the_users_file_and_line(sched, tmp_path, source, words):
    (tmp_path / "mine.wgsl").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    with pytest.raises(ss.CompileError, match=rf"mine\.wgsl{words}"):
        await sched.compile(tmp_path / "mine.wgsl", "main")


async def test_source_that_crashes_the_compiler_is_an_error_too(sched, monkeypatch, tmp_path):
    with pytest.raises(ss.CompileError, match="the compiler crashed"):
        await sched.compile(f"{HEAD}{MAIN} _ = {' + '.join(['x[0]'] * 50_000)}; }}", "main")
    monkeypatch.setenv("STREAMSCHED_CACHE_DIR", str(tmp_path))
    await sched.compile(MAIN + "}", "main")
    monkeypatch.setattr(compiler, "PATIENCE", 1e-3)
    with pytest.raises(ss.CompileError, match="the compiler took over"):
        await sched.compile(f"{HEAD}{MAIN} {'_ = x[0] + 1;' * 20_000} }}", "main")


async def test_what_only_other_back_ends_have_is_refused(sched, odds):
    for words, options in [
        ("only options like", ["-O3"]),
        ("no override STOP; the module has WIDTH, START", ["-DSTOP=1"]),
        ("takes an integer", ["-DSTART=1.5"]),
        ("plain number", ["-DSTART=WIDTH"]),
    ]:
        with pytest.raises(ss.CompileError, match=words):
            await sched.compile(ODDS, "count", options=options)
    with pytest.raises(ss.CompileError, match="pass Path"):
        await sched.compile("mine.wgsl", "main")
    with pytest.raises(ss.CompileError, match="no linker"):
        await sched.compile_module(ODDS, ["count"], link=[ODDS])
    with pytest.raises(ss.CompileError, match="loads no images"):
        await sched.load_module(b"\x03\x02#\x07")
    x = sched.zeros(4, "uint32")
    for kind, words, call in [
        (ValueError, "WGSL has none", lambda: odds.symbol("tally", "uint32")),
        (BufferError, "cannot be exported", lambda: np.from_dlpack(x)),
        (ValueError, "to_device", lambda: sched.wrap(np.zeros(4))),
        (TypeError, "no other library", lambda: sched.run_on_stream(print, x)),
        (TypeError, "no streams of other libraries", lambda: sched.record(1)),
    ]:
        with pytest.raises(kind, match=words):
            call()
