"""The kernel route: one fused function for a pack of points, in SIMD C++ or CUDA."""
