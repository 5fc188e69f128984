// "Variant record" and "Plans" in docs/bundle-format.md.
import { ceilDiv, evaluator } from "./expressions.js";
import { select } from "./select.js";

const PER_DIMENSION = "max-compute-workgroups-per-dimension";
const SETTERS = { f32: "setFloat32", i32: "setInt32", u32: "setUint32" };
const BUFFER_TYPES = { read: "read-only-storage", read_write: "storage", uniform: "uniform" };

function pack(layout, lookup) {
  const block = new DataView(new ArrayBuffer(layout.size));
  for (const { name, type, length, offset } of layout.fields) {
    const values = [lookup(name)].flat();
    if (values.length !== length || values.includes(undefined)) throw new Error(`bad ${name}`);
    values.forEach((value, i) => block[SETTERS[type]](offset + 4 * i, value, true));
  }
  return new Uint8Array(block.buffer);
}

function grid(threads, unit, most) {
  const workgroups = ceilDiv(threads, unit);
  const z = Math.max(ceilDiv(ceilDiv(workgroups, most), most), 1);
  const y = Math.max(ceilDiv(ceilDiv(workgroups, z), most), 1);
  const x = ceilDiv(ceilDiv(workgroups, z), y);
  const parts = Object.entries({ x, y, z, workgroups, threads });
  return Object.fromEntries(parts.map(([name, value]) => [`grid.${name}`, value]));
}

export class Runner {
  // `limits` stand in for the device's own, so that small calls fold.
  constructor(device, bundle, limits) {
    Object.assign(this, { device, bundle, dispatches: [] });
    const camel = (name) => name.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
    this.limit = (name) => limits[name] ?? device.limits[camel(name)];
  }

  // A tensor is {type, shape, bytes}. Returns every storage buffer's bytes afterwards.
  async call(name, args) {
    const choice = select(this.bundle, name, args, this.device.features, this.limit);
    const { program, key, variant, value, fields } = choice;
    const tensors = {};
    for (const { name } of variant.bindings.filter((b) => b.kind !== "uniform")) {
      const { size, itemsize } = value(name);
      tensors[name] = this.buffer(args[name]?.bytes ?? new Uint8Array(size * itemsize));
    }
    const unit = program.unit === "threads" ? variant.workgroup_size : 1;
    const counts = choice.kernel.uniforms.filter((uniform) => uniform.gpu);
    const lookup = (name) => fields[name] ?? value(name);
    const given = program.plan?.given.map((expr, i) => [`given.${i}`, value(expr)]) ?? [];
    const buffers = { ...tensors };
    const indirect = counts.some((count) => args[count.name]?.shape);
    if (indirect) {
      buffers.plan = this.buffer(new Uint8Array(variant.plan.size));
      const inputs = { ...Object.fromEntries(given), limit: this.limit(PER_DIMENSION), unit };
      const bound = { plan: buffers.plan };
      for (const { name, max } of counts) {
        const bytes = args[name]?.bytes;
        bound[name] = this.buffer(bytes ?? [0, 0, 0, 0]);
        inputs[`${name}.low`] = bytes ? 0 : value(name);
        inputs[`${name}.high`] = bytes ? value(max) : value(name);
      }
      this.dispatch(program.plan.key, bound, (name) => inputs[name], [1, 1, 1]);
    } else {
      const names = Object.fromEntries(given);
      for (const { name } of counts)
        Object.assign(names, { [name]: value(name), [`${name}.clamped`]: false });
      const planned = program.plan ? evaluator(names, {}, this.limit) : value;
      Object.assign(fields, grid(planned(program.work), unit, this.limit(PER_DIMENSION)));
      for (const [name, expr] of Object.entries(program.plan?.values ?? {}))
        fields[name] = planned(expr);
      if (variant.plan) buffers.plan = this.buffer(pack(variant.plan, lookup));
    }
    const sides = [..."xyz"].map((side) => fields[`grid.${side}`]);
    this.dispatch(key, buffers, lookup, indirect ? null : sides);

    const bytes = {};
    for (const [name, buffer] of Object.entries(buffers)) bytes[name] = await this.read(buffer);
    return { digest: this.bundle.digest, dispatches: this.dispatches, bytes };
  }

  dispatch(key, buffers, lookup, sides) {
    const { device, bundle } = this;
    const variant = bundle.variant(key);
    const bound = { ...buffers, uniforms: this.buffer(pack(variant.uniforms, lookup)) };
    const entries = (entry) => variant.bindings.map((b, binding) => ({ binding, ...entry(b) }));
    const layout = device.createBindGroupLayout({
      entries: entries(({ kind }) => ({
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type: BUFFER_TYPES[kind] },
      })),
    });
    const code = bundle.source(variant);
    const pipeline = device.createComputePipeline({
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module: device.createShaderModule({ code }), entryPoint: "main" },
    });
    const resources = entries(({ name }) => ({ resource: { buffer: bound[name] } }));
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout, entries: resources }));
    if (sides) pass.dispatchWorkgroups(...sides);
    else pass.dispatchWorkgroupsIndirect(buffers.plan, 0);
    pass.end();
    device.queue.submit([encoder.finish()]);
    this.dispatches.push({ key, code, grid: sides });
  }

  buffer(bytes) {
    const { STORAGE, UNIFORM, INDIRECT, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const usage = STORAGE | UNIFORM | INDIRECT | COPY_SRC | COPY_DST;
    const buffer = this.device.createBuffer({ size: bytes.length, usage });
    this.device.queue.writeBuffer(buffer, 0, new Uint8Array(bytes));
    return buffer;
  }

  async read(buffer) {
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const staging = this.device.createBuffer({ size: buffer.size, usage });
    const encoder = this.device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, staging, 0, buffer.size);
    this.device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    return [...new Uint8Array(staging.getMappedRange())];
  }
}
