raise ImportError("wgpu is hidden from this test, since loading it takes a second")
