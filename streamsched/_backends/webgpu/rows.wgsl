// Copies or fills rows of bytes at any alignment, with a thread for each word that a row may touch.

struct Rows {
    dst: u32,
    dst_pitch: u32,
    src: u32,
    src_pitch: u32,
    width: u32,
    height: u32,
    // If not 0, every word gets `pattern`, and `src` is not read.
    fills: u32,
    pattern: u32,
}

// Atomic, because two rows may share a word, and so may the two sides.
@group(0) @binding(0) var<storage, read_write> dst: array<atomic<u32>>;
@group(0) @binding(1) var<storage, read_write> src: array<atomic<u32>>;
@group(0) @binding(2) var<uniform> rows: Rows;

// Returns `count` bytes from an offset in `src`, in the low end of a word.
fn load(at: u32, count: u32) -> u32 {
    let skipped = at % 4;
    var bytes = atomicLoad(&src[at / 4]) >> (8 * skipped);
    if skipped + count > 4 {
        bytes |= atomicLoad(&src[at / 4 + 1]) << (32 - 8 * skipped);
    }
    return bytes;
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let words = (rows.width + 6) / 4;
    let row = id.x / words;
    let start = rows.dst + row * rows.dst_pitch;
    let word = start / 4 + id.x % words;
    let first = max(start, 4 * word);
    let stop = min(start + rows.width, 4 * word + 4);
    if row >= rows.height || first >= stop {
        return;
    }

    let count = stop - first;
    let shift = 8 * (first % 4);
    var value = rows.pattern;
    if rows.fills == 0 {
        value = load(rows.src + row * rows.src_pitch + first - start, count) << shift;
    }
    if count == 4 {
        atomicStore(&dst[word], value);
    } else {
        let mask = ((1u << (8 * count)) - 1) << shift;
        atomicAnd(&dst[word], ~mask);
        atomicOr(&dst[word], value & mask);
    }
}
