// Twins of the kernels in tests/kernels.py. A launch's block sets BLOCK.

override BLOCK = 64u;

@group(0) @binding(0) var<uniform> flag: vec2u;
@group(0) @binding(1) var<storage, read_write> out: array<i32>;

@compute @workgroup_size(1)
fn gate() {
    _ = flag;
    out[0] += 1;
}

@group(0) @binding(0) var<storage, read_write> dst: array<i32>;
@group(0) @binding(1) var<uniform> value: i32;
@group(0) @binding(1) var<storage> a: array<i32>;
@group(0) @binding(2) var<storage> b: array<i32>;
@group(0) @binding(3) var<uniform> n: i32;

@compute @workgroup_size(BLOCK)
fn add(@builtin(global_invocation_id) id: vec3u) {
    if i32(id.x) < n { dst[id.x] += value; }
}

@compute @workgroup_size(BLOCK)
fn assign(@builtin(global_invocation_id) id: vec3u) {
    if i32(id.x) < n { dst[id.x] = a[id.x]; }
}

@compute @workgroup_size(BLOCK)
fn mix(@builtin(global_invocation_id) id: vec3u) {
    if i32(id.x) < n { dst[id.x] = 3 * dst[id.x] + 5 * a[id.x] + 7 * b[id.x] + 1; }
}

@group(0) @binding(0) var<uniform> factor: f32;
@group(0) @binding(1) var<storage> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(BLOCK)
fn saxpy(@builtin(global_invocation_id) id: vec3u) {
    if i32(id.x) < n { y[id.x] += factor * x[id.x]; }
}
