"""The WGSL functions that fused code may call, beside those of the formulas."""

import re

from .definitions import MAX_RANK

_FUNCTIONS = {
    # Compilers drop a plain f32(f16(x)), and NVIDIA's an unpacking of what was just
    # packed. So the halves change places in between, which costs little.
    "wp_round": """(value: f32) -> f32 {
  let halves = pack2x16float(vec2(value, 0.0));
  return unpack2x16float((halves << 16u) | (halves >> 16u)).y;
}""",
    # An index that is inside is the common case, and division is slow.
    "wp_wrap": """(index: u32, size: u32) -> u32 {
  let near = min(index, min(index - size, index + size));
  if (near < size) { return near; }
  let rest = u32(abs(i32(index))) % size;
  return select(rest, size - rest, i32(index) < 0 && rest != 0u);
}""",
    "wp_edge": """(index: u32, size: u32) -> u32 {
  return min(u32(max(i32(index), 0)), size - 1u);
}""",
    "wp_reflect": """(index: u32, size: u32) -> u32 {
  if (index < size) { return index; }
  let period = max(2u * size - 2u, 1u);
  let phase = u32(abs(i32(index))) % period;
  return min(phase, period - phase);
}""",
    "wp_symmetric": """(index: u32, size: u32) -> u32 {
  if (index < size) { return index; }
  let phase = min(index, ~index) % (2u * size);
  return min(phase, 2u * size - 1u - phase);
}""",
    # Negated rather than inverted, so that -0 ties with 0.
    "wp_key_f32": """(value: f32, flip: u32) -> u32 {
  let bits = bitcast<u32>(value);
  let key = select(bits | 0x80000000u, 0u - bits, bits >= 0x80000000u) ^ flip;
  return select(key, 0xffffffffu, (bits & 0x7fffffffu) > 0x7f800000u);
}""",
    "wp_unkey_f32": """(key: u32, flip: u32) -> f32 {
  // No float has a key below an infinity's, which is what an empty line gives.
  let plain = max(key, 0x800000u - (flip & 1u)) ^ flip;
  let bits = select(0u - plain, plain & 0x7fffffffu, plain >= 0x80000000u);
  return bitcast<f32>(select(bits, 0x7fc00000u, key == 0xffffffffu));
}""",
    "wp_key_i32": """(value: i32, flip: u32) -> u32 {
  return u32(value) ^ 0x80000000u ^ flip;
}""",
    "wp_unkey_i32": """(key: u32, flip: u32) -> i32 {
  return i32(key ^ 0x80000000u ^ flip);
}""",
    "wp_key_u32": "(value: u32, flip: u32) -> u32 { return value ^ flip; }",
    "wp_unkey_u32": "(key: u32, flip: u32) -> u32 { return key ^ flip; }",
    "wp_best": """(p: vec2<u32>, q: vec2<u32>) -> vec2<u32> {
  return select(p, q, (q.x > p.x) | ((q.x == p.x) & (q.y > p.y)));
}""",
}


def _spread(count: int) -> str:
    """From a row of a broadcast to the operand's, by `count` more dimensions."""
    names = "".join(f", size{i}: u32, step{i}: u32" for i in range(count))
    lines = [
        f"(row: u32, rank: u32{names}) -> u32 {{",
        "var rest = row;",
        "var at = 0u;",
    ]
    for i in range(count - 1):  # Few calls have all of them.
        lines.append(f"if (rank <= {i + 2}u) {{ return at + rest * step{i}; }}")
        lines += [f"at += rest % size{i} * step{i};", f"rest /= size{i};"]
    return "\n  ".join([*lines, f"return at + rest * step{count - 1};"]) + "\n}"


_FUNCTIONS |= {f"wp_spread_{count}": _spread(count) for count in range(1, MAX_RANK)}


def called_by(code: str) -> list[str]:
    names = dict.fromkeys(re.findall(r"\bwp_\w+", code))
    return [f"fn {name}{_FUNCTIONS[name]}" for name in names if name in _FUNCTIONS]
