// Two uniform blocks, a uniform that is no struct, and three stages in one file.
struct Light { color: vec3f, power: f32 }
struct Camera {
  view: mat4x4f,
  turn: mat3x3f,
  scale: f32,
  _pad: f32,
  unread: vec2f,
}
struct Look {
  scale: f32,
  lambda: f32,
  größe: i32,
  @align(16) sun: Light,
  lamps: array<Light, 2>,
  shifts: array<vec3f, 2>,
}

@group(3) @binding(9) var<storage, read_write> moved: array<vec4f>;
@group(2) @binding(5) var<uniform> camera: Camera;
@group(0) @binding(7) var<uniform> look: Look;
@group(0) @binding(1) var<uniform> step: f32;
@group(1) @binding(4) var<storage> weights: array<f32>;
@group(1) @binding(2) var<storage> in: array<vec3f>;
@group(0) @binding(0) var picture: texture_depth_cube;

fn main(camera: f32) -> f32 { return camera * look.lambda; }

@compute @workgroup_size(4)
fn place(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= arrayLength(&in) { return; }
  var p = camera.turn * in[id.x] * camera.scale + look.shifts[1] * look.scale;
  for (var look = 0; look < 2; look++) { p.x += f32(look); }
  p += look.sun.color * look.sun.power + look.lamps[1].color * f32(look.größe);
  {
    let step = step * main(weights[id.x]);
    p.z += step;
  }
  moved[id.x] = camera.view * vec4(p, step);
}

@compute @workgroup_size(4)
fn dim(@builtin(global_invocation_id) id: vec3u) {
  let weights = 0.5;
  if id.x < arrayLength(&moved) { moved[id.x] *= weights; }
}

@vertex fn corner() -> @builtin(position) vec4f {
  return vec4f(vec2f(textureDimensions(picture)), 0, 1);
}
