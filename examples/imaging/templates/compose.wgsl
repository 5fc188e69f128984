// An ordinary WebGPU shader: wgpack finds its arguments by itself.

struct Style {
  white: f32,      // the image's highest level
  edge_gain: f32,  // an edge of strength 1 / edge_gain is fully orange
}

@group(0) @binding(0) var image: texture_2d<u32>;
@group(0) @binding(1) var<storage, read> strength: array<f32>;
@group(0) @binding(2) var<storage, read> counts: array<u32, 256>;
@group(1) @binding(0) var<uniform> style: Style;
@group(1) @binding(1) var picture: texture_storage_2d<rgba8unorm, write>;

const EDGE = vec3(1.0, 0.55, 0.1);
const BAR = vec3(0.3, 0.75, 1.0);

@compute @workgroup_size(16, 16)
fn compose(@builtin(global_invocation_id) id: vec3u) {
  let size = textureDimensions(image);
  if any(id.xy >= size) {
    return;
  }
  let grey = f32(textureLoad(image, id.xy, 0).r) / style.white;
  let edge = saturate(strength[id.y * size.x + id.x] * style.edge_gain);
  var colour = mix(vec3(grey), EDGE, edge * edge);

  // A bin with an even share of the pixels is a 32nd of the picture tall.
  let bar = min(8u * counts[id.x * 256u / size.x] / size.x, size.y / 4u);
  if size.y - id.y <= bar {
    colour = mix(colour, BAR, 0.75);
  }
  textureStore(picture, id.xy, vec4(colour, 1.0));
}
