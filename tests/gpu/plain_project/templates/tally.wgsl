override WIDTH = 8u;
@id(4) override GAIN: f32;
override HALF = WIDTH / 2;
override NEGATE = false;

struct Ids {
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_id) local: vec3u,
}

@group(0) @binding(0) var<storage> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<f32>;
var<workgroup> total: atomic<u32>;
var<workgroup> seen: array<u32, WIDTH>;

// It counts on workgroup memory starting as zeros.
@compute @workgroup_size(HALF, 2)
fn main(ids: Ids) {
  let lane = ids.local.y * HALF + ids.local.x;
  seen[lane] += x[ids.group.x * WIDTH + lane];
  atomicAdd(&total, seen[lane]);
  workgroupBarrier();
  if lane == 0 {
    sums[ids.group.x] = f32(atomicLoad(&total)) * select(GAIN, -GAIN, NEGATE);
  }
}
