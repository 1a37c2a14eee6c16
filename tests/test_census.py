"""The script that counts what NVRTC and the CPU device each compile."""

from . import census

FILES = {
    "scale.h": "#define SCALE 2\nstd::string describe();",
    "both.cu": """#include <string>
        #include "scale.h"
        __global__ void k(int* x) { *x *= SCALE; }
        int main() { k<<<1, 1>>>(nullptr); }""",
    "gpu.cu": "__global__ void k(int* x) { *x = tex1Dfetch<int>(0, 0); }",
    "neither.cu": "__global__ void k() { missing(); }",
}


def test_it_leaves_out_host_code_and_says_why_a_file_fails(tmp_path, capsys):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    census.main([str(tmp_path)])
    gpu, neither, total = capsys.readouterr().out.splitlines()
    assert "gpu.cu: CPU: " in gpu and gpu.endswith("it has no textures")
    assert "neither.cu: NVRTC: " in neither and "missing" in neither
    assert total == "Of 3 files NVRTC compiles 2, and of those the CPU device compiles 1."
