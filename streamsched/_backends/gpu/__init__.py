"""What the CUDA and HIP back ends share. Nothing here imports a vendor's package."""
