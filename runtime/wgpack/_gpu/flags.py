"""WebGPU's flags, which are the same on every backend."""

MAP_READ, COPY_SRC, COPY_DST, INDEX, VERTEX = 1, 4, 8, 16, 32
UNIFORM, STORAGE, INDIRECT, QUERY_RESOLVE = 64, 128, 256, 512
COMPUTE_STAGE = 4
