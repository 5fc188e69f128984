// "Selecting" and "Views" in docs/bundle-format.md, for programs with a template.
import { evaluator, product } from "./expressions.js";

export const ITEMSIZE = { f32: 4, f16: 2, i32: 4, u32: 4, u8: 1, i8: 1, u16: 2, i16: 2, c64: 8 };

export function operand(kernel, type, shape) {
  const itemsize = ITEMSIZE[type] ?? kernel.structs[type].size;
  return { type, shape, itemsize, size: product(shape), rank: shape.length };
}

const derived = (axes) =>
  Object.fromEntries(axes.filter((a) => a.from !== null).map((a) => [a.name, a.from]));

function* combinations([axis, ...rest]) {
  if (!axis) return yield {};
  for (const value of axis.values)
    for (const others of combinations(rest)) yield { [axis.name]: value, ...others };
}

// Returns the view's uniform fields, or null if it does not fit.
function view(name, spec, tensor, stride, value) {
  const rank = value(spec.rank);
  let shape = spec.shape === null ? [tensor.size] : [value(spec.shape)].flat();
  if (shape.length === 0) shape = [1];
  let strides = value(spec.strides) ?? shape.map((_, i) => product(shape.slice(i + 1)));
  if (shape.length > rank) return null;
  if (tensor && tensor.itemsize !== stride) {
    const bound = (n) => (n * tensor.itemsize) / stride;
    if (strides.at(-1) !== 1 && shape.at(-1) !== 1) return null;
    shape = [...shape.slice(0, -1), bound(shape.at(-1))];
    strides = [...strides.slice(0, -1).map(bound), 1];
    if (![...shape, ...strides].every(Number.isInteger)) return null;
  }
  const size = product(shape);
  const pad = (filler, items) => [...Array(rank - items.length).fill(filler), ...items];
  return {
    [`${name}.shape`]: pad(1, shape),
    [`${name}.strides`]: pad(spec.strides === null ? Math.max(size, 1) : 0, strides),
    [`${name}.size`]: size,
  };
}

function views(program, variant, value) {
  const storage = variant.bindings.filter((binding) => binding.kind !== "uniform");
  const strides = Object.fromEntries(storage.map((b) => [b.name, b.stride]));
  const fields = Object.keys({ ...strides, ...program.views }).map((name) => {
    const spec = program.views[name] ?? { shape: null, strides: null, rank: 1 };
    return view(name, spec, name in strides ? value(name) : null, strides[name], value);
  });
  return fields.includes(null) ? null : Object.assign({}, ...fields);
}

function bind(kernel, args, limit) {
  const names = {};
  for (const { name, type } of kernel.inputs) {
    names[name] = operand(kernel, args[name].type, args[name].shape);
    if (kernel.axes.some((axis) => axis.name === type)) names[type] = args[name].type;
  }
  for (const entry of [...kernel.params, ...kernel.uniforms])
    names[entry.name] = args[entry.name] ?? entry.default;
  for (const { name, values } of kernel.params)
    if (values && names[name] !== null && !values.includes(names[name])) throw new Error(`unknown ${name}`);
  for (const { name } of kernel.uniforms) names[`${name}.on_gpu`] = Boolean(args[name]?.shape);
  const lets = { ...kernel.let, ...derived(kernel.axes) };
  const value = evaluator(names, lets, limit);
  for (const { test, message } of kernel.checks)
    if (!value(test)) throw new Error(message.map(value).join(""));
  for (const { name, type, shape } of kernel.outputs) {
    const fixed = type in ITEMSIZE || type in kernel.structs;
    names[name] = operand(kernel, fixed ? type : value(type), [value(shape)].flat());
  }
  return [names, lets];
}

export function select(bundle, name, args, features, limit) {
  const kernel = bundle.kernel(name);
  const [names, shared] = bind(kernel, args, limit);
  for (const program of kernel.programs) {
    const lets = { ...shared, ...program.let, ...derived(program.axes) };
    const free = program.axes.filter((axis) => !(axis.name in names || axis.name in lets));
    for (const chosen of combinations(free)) {
      const value = evaluator({ ...names, ...chosen }, lets, limit);
      if (!program.when.every((condition) => value(condition.test))) continue;
      if (program.steps || program.scratch.length) throw new Error("steps or scratch");
      const axes = program.axes.toSorted((a, b) => (a.name < b.name ? -1 : 1)).map((axis) => {
        const found = value(axis.name);
        return `${axis.name}=${axis.values.find((listed) => listed == found)}`;
      });
      const key = `${[name, program.name].filter(Boolean).join(".")}[${axes}]`;
      const variant = bundle.variant(key);
      if (!variant?.features.every((feature) => features.has(feature))) continue;
      if (Object.entries(variant.limits).some(([which, least]) => limit(which) < least)) continue;
      const fields = views(program, variant, value);
      if (fields) return { kernel, program, key, variant, value, fields };
    }
  }
  throw new Error("no variant fits");
}
