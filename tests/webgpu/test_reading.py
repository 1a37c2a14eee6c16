"""Reading WGSL, which needs no driver."""

import pytest

import streamsched as ss
from streamsched._backends.webgpu.wgsl import Constants, Shader, branches_on_memory, layout_of
from streamsched._compile.source import read_source


def shader(text):
    return Shader(read_source(text))


# The sizes and alignments are those in the WGSL specification's section on memory layout.
@pytest.mark.parametrize(
    ("spelling", "size", "alignment"),
    [
        ("f16", 2, 2),
        ("atomic<u32>", 4, 4),
        ("vec3h", 6, 8),
        ("vec3<Real>", 12, 16),
        ("mat3x2f", 24, 8),
        ("mat2x3<f32>", 32, 16),
        ("array<vec3f, 3,>", 48, 16),
        ("array<array<u32,(N>>1)>,N<<1>", 4 * 3 * 12, 4),
        ("array<u32, max(SIZE.y, -7 / 2 + 0x10u) % 8>", 4 * 5, 4),
        ("Mixed", 32, 16),
        ("Padded", 64, 32),
        ("vec4u", 4, 4),
    ],
)
def test_a_type_has_the_specified_layout(spelling, size, alignment):
    found = shader(f"""
        alias Real = f32; const N = 2u * 3; const SIZE = vec2(1, N); alias vec4u = i32;
        struct Mixed {{ a: f32, b: vec3<f32>, c: u32 }};
        struct Padded {{ @size(N + 6) a: array<f32, 2>, @align(32) b: u32, }}
        var<private> v: {spelling};""")
    layout = layout_of(Constants(found, {}), found.declarations["v"])
    assert (layout.size, layout.alignment) == (size, alignment)


@pytest.mark.parametrize("length", ["u32(ceil(2.5))", "u32(HALF * 4)", "select(1, 2, 3 > 2)"])
def test_a_length_that_takes_more_than_integers_is_refused_and_not_guessed(length):
    found = shader(f"const HALF: f32 = 1;\nvar<private> v: array<f32, {length}>;")
    with pytest.raises(ss.CompileError, match="<source>:2: streamsched cannot work out"):
        layout_of(Constants(found, {}), found.declarations["v"])


@pytest.mark.parametrize(
    ("body", "uses"),
    [
        ("_ = g;", True),
        ("helper();", True),
        ("let g = g + 1;", True),
        ("{ let g = 1; } _ = g;", True),
        ("for (var g = 0; g < 1; g++) { if true {} } _ = g;", True),
        ("let a = 1.0e-3/*/*/ */*/+g;", True),
        ("for (var g = 0; g < 1; g++) { if true {} _ = g; }", False),
        ("var<function> g: array<u32, 2>; _ = g;", False),
        ("shadowed(1);", False),
        ("_ = vec3f().g;", False),
        ("/* /* */ _ = g; */ // _ = g;", False),
        ("let gé = 1; let g\u0301 = 2;", False),
    ],
)
def test_only_a_real_use_counts(body, uses):
    found = shader(f"""
        fn helper() {{ _ = g; }} fn shadowed(g: u32) {{ _ = g; }} var<private> g: f32;
        fn main() {{ {body}
        }}""")
    assert ("g" in found.reach(found.declarations["main"])) == uses


@pytest.mark.parametrize(
    ("body", "branches"),
    [
        ("var s = 0u; for (var i = id.x; i < n; i++) { s += x[i]; } x[0] = s;", False),
        ("for (var i = 0u; i < arrayLength(&x); i++) { x[i] = same(x[i]); }", False),
        ("for (var i = 0u; i < x[0]; i++) {}", True),
        ("for (var i = x[0]; i < n; i++) {}", True),
        ("for (var i = 0u; i < n; i += x[0]) {}", True),
        ("let a = x[0]; var b = vec2u(); b.y = a; while b.y > 0 { b.y--; }", True),
        ("loop { continuing { break if first() > 0; } }", True),
        ("spin(x[0]);", True),
        ("let a = 1.; let b = x[0]; spin(b);", True),
        ("var i = 0u; let p = &i; *p = x[0]; spin(i);", True),
        ("if x[0] > 0 { spin(n); }", True),
        ("let done = x[0] > 0 || same(n) > 0;", True),
    ],
)
def test_branches_are_traced_to_memory(body, branches):
    found = shader(f"""
        var<storage, read_write> x: array<u32>; var<uniform> n: u32;
        fn first() -> u32 {{ return x[0]; }} fn same(v: u32) -> u32 {{ return v; }}
        fn spin(rounds: u32) {{ for (var k = 0u; k < rounds; k++) {{}} }}
        fn main(id: vec3u) {{ {body} }}""")
    assert branches_on_memory(found, found.declarations["main"]) == branches
