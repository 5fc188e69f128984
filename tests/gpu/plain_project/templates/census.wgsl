struct Sizes { n: u32, twice: u32, rows: u32 }
struct Seen { threads: atomic<u32>, grid: vec3u, sizes: Sizes }

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read_write> seen: Seen;

@compute @workgroup_size(4, 2)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
  if id.x < sizes.n && id.y < sizes.rows { atomicAdd(&seen.threads, 1u); }
  if all(id == vec3u()) {
    seen.grid = grid;
    seen.sizes = sizes;
  }
  if id.x / 4 >= grid.x { atomicAdd(&seen.threads, 1000u); }
}
