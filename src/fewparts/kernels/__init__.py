"""Building blocks of the compiled kernels: decorators, SIMD vectors, packed structs and memory."""
