@group(1) @binding(0) var smooth_: sampler;
@group(0) @binding(3) var marks: texture_2d<u32>;
@group(0) @binding(2) var<uniform> shift: Shift;
@group(0) @binding(1) var image: texture_2d<f32>;
@group(0) @binding(0) var half: texture_storage_2d<rgba32float, write>;

struct Shift { by: mat3x2f }

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let size = textureDimensions(half);
  if any(id.xy >= size) { return; }
  let at = shift.by * vec3(vec2f(id.xy), 1) / vec2f(size);
  let mark = f32(textureLoad(marks, id.xy, 0).x);
  textureStore(half, id.xy, textureSampleLevel(image, smooth_, at, 0) + mark);
}
