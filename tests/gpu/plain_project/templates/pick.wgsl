struct Hit { index: u32, value: f32 }
struct Hits { count: atomic<u32>, @align(16) items: array<Hit> }
struct Row { limit: f32, values: array<f32> }

@group(0) @binding(0) var<storage> row: Row;
@group(0) @binding(1) var<storage, read_write> hits: Hits;

@compute @workgroup_size(1)
fn main() {
  for (var i = 0u; i < arrayLength(&row.values); i++) {
    if row.values[i] > row.limit {
      hits.items[atomicAdd(&hits.count, 1u)] = Hit(i, row.values[i]);
    }
  }
}
