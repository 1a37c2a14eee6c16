"""NVRTC, and the images that NVIDIA's driver loads."""
