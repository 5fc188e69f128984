// "Container" in docs/bundle-format.md.
import { decode } from "./node_modules/@msgpack/msgpack/dist.esm/index.mjs";

const hex = (bytes) => [...bytes].map((b) => b.toString(16).padStart(2, "0")).join("");

async function unpack(packed, length, digest) {
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const data = new Uint8Array(await new Response(stream).arrayBuffer());
  const found = new Uint8Array(await crypto.subtle.digest("SHA-256", data));
  if (data.length !== length || hex(found) !== hex(digest)) throw new Error("bad checksum");
  return decode(data);
}

export class Bundle {
  static async open(buffer) {
    const container = decode(buffer);
    if (container.magic !== "wgpack") throw new Error("not a bundle");
    if (container.format > 1) throw new Error("newer format");
    // The stock bundle requires these, though the kernels that this page runs use few of them.
    const accepted = ["core", "numbers", "in-place", "element-types", "each", "bits", "loops", "optional-defaults", "put", "variadic", "words", "faults", "log", "iterations", "rounding"];
    if (container.requires.some((name) => !accepted.includes(name))) throw new Error("unknown capability");
    const index = await unpack(container.index, container.index_size, container.digest);
    const blocks = container.blocks.map((block, i) => unpack(block, ...index.blocks[i]));
    return new Bundle(hex(container.digest), index, await Promise.all(blocks));
  }

  constructor(digest, index, blocks) {
    Object.assign(this, { digest, index, blocks });
  }

  item([block, item]) {
    return this.blocks[block][item];
  }

  kernel(name) {
    return this.item(this.index.kernels[name]);
  }

  variant(key) {
    return Object.hasOwn(this.index.shaders, key) ? this.item(this.index.shaders[key]) : null;
  }

  source(variant) {
    return this.item(variant.standard_source ?? variant.source);
  }
}
