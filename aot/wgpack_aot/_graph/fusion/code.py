"""The WGSL of a circuit.

A formula works on single numbers, so a vector is computed component by component, and
whatever is the same in all of them once. An f16 value is held as an f32. It is rounded
only if it is stored, so that all of its readers see the same number.
"""

from collections.abc import Iterator

from ..._expand.jobs import vec
from ..._render.faults import LINE
from ..._render.hooks import HOOK
from .circuit import Circuit, Leaf, Term, leaf_name, may_fault, result_name
from .formulas import ROUND, wide

# Compilers drop a plain f32(f16(x)), and NVIDIA's an unpacking of what was just packed.
# So the halves change places in between, which costs little.
_ROUNDING = """\
fn wp_round2(pair: vec2<f32>) -> vec2<f32> {
  let halves = pack2x16float(pair);
  return unpack2x16float((halves << 16u) | (halves >> 16u)).yx;
}
fn wp_round(value: f32) -> f32 {
  return wp_round2(vec2(value, 0.0)).x;
}"""


def declarations(circuit: Circuit) -> list[str]:
    """Return the functions that the terms call, and those that index spread leaves."""
    functions = (t.operation for t in circuit.terms if not isinstance(t.operation, str))
    texts = dict.fromkeys(text for f in functions for text in f.declarations)
    values = range(len(circuit.leaves) + len(circuit.terms))
    if any(ROUND in text for text in texts) or any(map(circuit.is_rounded, values)):
        texts[_ROUNDING] = None
    spread = ((i, leaf) for i, leaf in enumerate(circuit.leaves) if leaf.rank)
    return [*texts, *(_offset(leaf_name(i), leaf.rank) for i, leaf in spread)]


def _offset(name: str, rank: int) -> str:
    """From an element of the result to the leaf's. Dimensions count from the last."""
    lines = ["var rest = element;", "var offset = 0u;"]
    for axis in range(rank - 1):
        size, stride = (f"uniforms.{name}_{part}_{axis}" for part in ("size", "stride"))
        if rank > 3:  # Few calls have all of them, and division is slow.
            done = f"uniforms.{name}_rank == {axis + 1}u"
            lines.append(f"if ({done}) {{ return offset + rest * {stride}; }}")
        lines += [f"offset += rest % {size} * {stride};", f"rest /= {size};"]
    lines.append(f"return offset + rest * uniforms.{name}_stride_{rank - 1};")
    return _function(f"wp_{name}_offset(element: u32) -> u32", lines)


def _function(head: str, lines: list[str]) -> str:
    return "\n".join([f"fn {head} {{", *(f"  {line}" for line in lines), "}"])


class _Values:
    """Names a circuit's values. One that varies has a vector for each of the items."""

    def __init__(self, circuit: Circuit, width: int, items: int) -> None:
        self.circuit, self.width, self.items = circuit, width, range(items)
        self.varies: list[bool] = []
        self.is_vector: list[bool] = []
        self.lines: list[str] = []

    def name(self, value: int, item: int) -> str:
        return f"v{value}_{item}" if self.varies[value] else f"v{value}"

    def define(self, texts: list[str], *, varies: bool, is_vector: bool) -> None:
        self.varies.append(varies)
        self.is_vector.append(is_vector and self.width > 1)
        for item, text in enumerate(texts if varies else texts[:1]):
            self.lines.append(f"let {self.name(len(self.varies) - 1, item)} = {text};")

    def load(self, leaf: Leaf, places: list[str]) -> None:
        """Define the next leaf, which is at `places` if it is a tensor's."""
        name = leaf_name(len(self.varies))
        type = vec(wide(leaf.type), self.width if leaf.has_vectors else 1)
        sources = [f"{name}[{place}]" for place in places]
        if leaf.kind == "number":
            sources = [f"uniforms.{name}"]
        varies = leaf.kind in ("whole", "spread", "column")
        texts = [f"{type}({source})" for source in sources]
        self.define(texts, varies=varies, is_vector=leaf.has_vectors)

    def components(self, value: int, item: int) -> list[str]:
        name = self.name(value, item)
        parts = (f"{name}.{c}" if self.is_vector[value] else name for c in "xyzw")
        return list(parts)[: self.width]

    def joined(self, parts: list[str]) -> str:
        """Return the next value, given its components."""
        rounds, width = self.circuit.is_rounded(len(self.varies)), len(parts)
        if width == 1:
            return f"{ROUND}({parts[0]})" if rounds else parts[0]
        if rounds:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [f"wp_round2(vec2({p}, {q}))" for p, q in pairs]
        return f"vec{width}({', '.join(parts)})"

    def apply(self, term: Term) -> None:
        assert not isinstance(term.operation, str)
        is_vector = any(self.is_vector[value] for value in term.operands)
        if may_fault(term.operation):
            self.lines.append(f"{LINE} = {term.line}u;")
        texts = []
        for item in self.items:
            lanes = zip(*(self.components(v, item) for v in term.operands), strict=True)
            calls = [f"{term.operation.name}({', '.join(lane)})" for lane in lanes]
            calls = calls if is_vector else calls[:1]
            texts.append(self.joined(calls))
        varies = any(self.varies[value] for value in term.operands)
        self.define(texts, varies=varies, is_vector=is_vector)

    def stored(self, value: int, item: int, type: str) -> str:
        own = vec(wide(self.circuit.type_of(value)), self.width)
        return f"{vec(type, self.width)}({own}({self.name(value, item)}))"


def _flat_places(index: int, leaf: Leaf, width: int, at: list[str]) -> list[str]:
    if leaf.kind == "spread":
        per = f" / {width}u" if leaf.has_vectors else ""
        return [f"wp_{leaf_name(index)}_offset({i} * {width}u){per}" for i in at]
    return at if leaf.kind == "whole" else ["0"]


def elementwise(circuit: Circuit, width: int, items: int) -> str:
    """Return statements that turn the indices i0, i1, ... into the results' elements.

    Item k is stored only if `live{k}`, and only after all are loaded.
    """
    values = _Values(circuit, width, items)
    at = [f"i{k}" for k in values.items]
    for index, leaf in enumerate(circuit.leaves):
        values.load(leaf, _flat_places(index, leaf, width, at))
    for term in circuit.terms:
        values.apply(term)
    stores = _stores(values, list(enumerate(circuit.results)), at)
    return "\n".join([*values.lines, *stores])


def _stores(
    values: _Values, results: list[tuple[int, int]], at: list[str]
) -> Iterator[str]:
    for item in values.items if results else ():
        yield f"if (live{item}) {{"
        for index, value in results:
            element = values.stored(value, item, values.circuit.type_of(value))
            yield f"  {result_name(index)}[{at[item]}] = {element};"
        yield "}"


def hook(circuit: Circuit, width: int) -> tuple[str, str]:
    """Return the scalar that a prologue or an epilogue takes, and its WGSL."""
    values, takes = _Values(circuit, width, 1), ""
    for index, leaf in enumerate(circuit.leaves):
        if leaf.kind == "carried":
            takes = wide(leaf.type)
            values.define(["carried"], varies=True, is_vector=True)
        else:
            values.load(leaf, _flat_places(index, leaf, width, ["index"]))
    for term in circuit.terms:
        values.apply(term)
    (result,) = circuit.results
    type = circuit.type_of(result)
    parts = values.components(result, 0)
    lines = [*values.lines, f"return {values.joined(parts)};"]
    parameters = f"index: u32, carried: {vec(takes, width)}"
    head = f"{HOOK}({parameters}) -> {vec(wide(type), width)}"
    return takes, "\n".join([*declarations(circuit), _function(head, lines)])


def team_reduction(term: Term) -> tuple[str, str]:
    """Return the operation and the scalar of the function that a team reduces by."""
    return "sum" if term.operation == "mean" else str(term.operation), wide(term.type)


def rows(circuit: Circuit, width: int, items: int) -> str:
    """Return the statements of templates/fused/rows.wgsl.j2, which names the rest."""
    values = _Values(circuit, width, items)
    columns = [f"i{k}" for k in values.items]
    whole = [f"team.origin + {column}" for column in columns]
    places = {"whole": whole, "column": columns, "row": ["team.outer"]}
    for leaf in circuit.leaves:
        values.load(leaf, places.get(leaf.kind, ["0"]))
    for term in circuit.terms:
        if isinstance(term.operation, str):
            _reduce(values, term)
        else:
            values.apply(term)
    results = list(enumerate(circuit.results))
    lines = [*_stores(values, [r for r in results if values.varies[r[1]]], whole)]
    for index, value in results:
        if not values.varies[value]:
            element = f"{circuit.type_of(value)}({values.name(value, 0)})"
            store = f"{result_name(index)}[team.outer] = {element};"
            lines.append(f"if (team.live && team.lane == 0u) {{ {store} }}")
    return "\n".join([*values.lines, *lines])


def _reduce(values: _Values, term: Term) -> None:
    (operand,), (operation, scalar) = term.operands, team_reduction(term)

    def combined(parts: list[str]) -> str:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        pair = f"{combined(parts[:half])}, {combined(parts[half:])}"
        return f"{operation}_{scalar}({pair})"

    shares = [combined(values.components(operand, k)) for k in values.items]
    if (
        operation == "sum"
    ):  # Past a row's end an item repeats the last, which max allows.
        shares = [f"select({scalar}(), {s}, inside{k})" for k, s in enumerate(shares)]
    text = f"team_{operation}_{scalar}({combined(shares)}, team, local_idx)"
    if term.operation == "mean":
        text = f"{scalar}(f32({text}) / f32({values.width}u * uniforms.extent))"
    values.define([values.joined([text])], varies=False, is_vector=False)
