// "Expressions" in docs/bundle-format.md: the forms that the tested kernels use.
export const product = (items) => items.reduce((a, b) => a * b, 1);
export const ceilDiv = (a, b) => Math.ceil(a / b);

const plain = (value) => JSON.stringify(typeof value === "boolean" ? +value : value);
const truth = (value) => (Array.isArray(value) ? value.length > 0 : Boolean(value));

const FUNCTIONS = {
  "+": (a, b) => (Array.isArray(a) ? [...a, ...b] : a + b),
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "//": (a, b) => Math.floor(a / b),
  "%": (a, b) => a - b * Math.floor(a / b),
  "==": (a, b) => plain(a) === plain(b),
  "!=": (a, b) => plain(a) !== plain(b),
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  not: (a) => !truth(a),
  neg: (a) => -a,
  index: (items, i) => items.at(i),
  slice(items, start, stop, step) {
    if (step !== null) throw new Error("a slice with a step");
    return items.slice(start ?? 0, stop ?? items.length);
  },
  ceil_div: ceilDiv,
  len: (items) => items.length,
  max: (...items) => Math.max(...items.flat()),
  min: (...items) => Math.min(...items.flat()),
  next_pow2: (n) => 2 ** (32 - Math.clz32(Math.max(n - 1, 0))),
  prod: product,
};

// `names` has the values that are given, and `lets` the expressions of the rest.
export function evaluator(names, lets, limit) {
  return function walk(expr) {
    if (typeof expr === "string") {
      if (Object.hasOwn(names, expr)) return names[expr];
      if (Object.hasOwn(lets, expr)) return walk(lets[expr]);
      throw new Error(`no name ${expr}`);
    }
    if (!Array.isArray(expr)) return expr;
    const [op, ...args] = expr;
    const [a, b, c] = args;
    switch (op) {
      case "str":
        return a;
      case "tuple":
        return args.flatMap((item) => (item?.[0] === "star" ? walk(item[1]) : [walk(item)]));
      case "attr":
        return walk(a)[b] ?? null; // this loader takes no number for a tensor
      case "limit":
        return limit(a);
      case "if":
        return walk(truth(walk(a)) ? b : c);
      case "and":
        return walk(truth(walk(a)) ? b : a);
      case "or":
        return walk(truth(walk(a)) ? a : b);
    }
    if (!Object.hasOwn(FUNCTIONS, op)) throw new Error(`no function ${op}`);
    return FUNCTIONS[op](...args.map(walk));
  };
}
