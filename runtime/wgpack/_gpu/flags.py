"""WebGPU's flags, which are the same on every backend."""

MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST, INDEX, VERTEX = 1, 2, 4, 8, 16, 32
UNIFORM, STORAGE, INDIRECT, QUERY_RESOLVE = 64, 128, 256, 512
# All that a tensor's buffer may be used for, by the runtime or by a host.
TENSOR = STORAGE | COPY_SRC | COPY_DST | VERTEX | INDEX | UNIFORM | INDIRECT
COMPUTE_STAGE = 4

# A texture's usages, which have other values than a buffer's.
TEXTURE_USAGES = {
    "COPY_SRC": 1,
    "COPY_DST": 2,
    "TEXTURE_BINDING": 4,
    "STORAGE_BINDING": 8,
}
