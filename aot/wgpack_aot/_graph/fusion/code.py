"""The WGSL of a nest's stores. Each term becomes a `let`, once in each scope."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from wgpack._spec.layout import NARROW

from ..._expand.jobs import vec
from ..._render.faults import LINE
from ..symbols import sizes
from ..symbols.sizes import Size
from . import library
from .indices import NEVER, Guard, Index, Term, is_at_least, times
from .signature import Signature
from .terms import JOINS, Store, Tensor, walk
from .tiles import CHECKED, CLAMPED


class Code:
    """Sizes up to `literal` are written out, and the others are uniforms."""

    def __init__(self, signature: Signature, literal: float) -> None:
        self._signature, self._literal = signature, literal
        self._names: dict[Term, str] = {}
        self._lines: list[str] = []
        self._indent, self._count = "", 0
        self._declared: dict[str, None] = {}
        self.widths: dict[str, int] = {}
        # The functions that a team of threads reduces by: name, type and join.
        self.teams: dict[tuple[str, str, str], None] = {}

    @property
    def statements(self) -> str:
        return "\n".join(self._lines)

    @property
    def declarations(self) -> list[str]:
        joins = (join for _, _, join in self.teams)
        called = library.called_by(" ".join([self.statements, *self._declared, *joins]))
        return [*called, *self._declared]

    def add(self, line: str) -> None:
        self._lines.append(self._indent + line)

    @contextlib.contextmanager
    def block(self, head: str | None) -> Iterator[None]:
        """Write statements under a `for` or an `if`, or with no head just as others."""
        if head is None:
            yield
            return
        before = dict(self._names), self._indent
        self.add(f"{head} {{")
        self._indent += "  "
        yield
        self._names, self._indent = before
        self.add("}")

    # Statements.

    def store(self, stores: Iterable[Store]) -> None:
        """All is loaded before anything is stored, as writing in place needs."""
        by_guard: dict[Guard, list[str]] = {}
        for tensor, index, value, guard in (s for s in stores if NEVER not in s.guard):
            self._bind(tensor)
            at, made = self.index(index), self.name(value)
            line = f"{tensor.name}[{at}] = {vec(tensor.type, tensor.width)}({made});"
            if tensor.type in NARROW:
                line = f"{tensor.name}[{at}] = {made};"
            if _is_atomic(tensor):
                line = f"wp_{tensor.name}_store({at}, {made});"
            by_guard.setdefault(guard, []).append(line)
        for guard, lines in by_guard.items():
            with self.block(f"if ({self._test(guard)})" if guard else None):
                for line in lines:
                    self.add(line)

    def store_apart(self, stores: Sequence[Store]) -> None:
        """As `store`, but each guard's values are worked out only where it holds."""
        for guard in dict.fromkeys(store.guard for store in stores):
            with self.block(f"if ({self._test(guard)})" if guard else None):
                self.store(s._replace(guard=()) for s in stores if s.guard == guard)

    def hoist(self, terms: Iterable[Term], line: Term) -> None:
        """Work out, before a loop along a line, what is the same in all its turns."""
        for one in walk(terms, self._names):
            if line not in one.axes:
                self.name(one)

    def reduce(self, reductions: list[Term], loop: str | None) -> None:
        """Write reductions that need none of each other, over a team of threads."""
        self.hoist((r.args[1] for r in reductions), reductions[0].args[2])
        totals = [self._fresh() for _ in reductions]
        for total, one in zip(totals, reductions, strict=True):
            self.add(f"var {total} = {one.type}();")
        with self.block(loop):
            for total, one in zip(totals, reductions, strict=True):
                kind, body, _ = one.args
                share = self.name(body)
                joined = JOINS[kind].format(total, share) if loop else share
                self.add(f"{total} = {joined};")
        for total, one in zip(totals, reductions, strict=True):
            name = f"team_{one.args[0]}_{one.type[:3]}"
            self.teams[name, one.type, JOINS[one.args[0]].format("p", "q")] = None
            self._names[one] = self._let(f"{name}({total}, team, local_idx)")

    # Expressions.

    def name(self, one: Term) -> str:
        if one.op in ("axis", "given"):
            return str(one.args[0])
        if one not in self._names:
            self._names[one] = self._defined(one)
        return self._names[one]

    def give(self, one: Term, text: str) -> None:
        """Take a term's value from this text, instead of working it out."""
        self._names[one] = self._let(text)

    def element(self, tensor: Tensor, index: Index) -> str:
        self._bind(tensor)
        return f"{tensor.name}[{self.index(index)}]"

    def size(self, size: Size) -> str:
        if isinstance(size, int) and abs(size) <= self._literal:
            return f"{size % 2**32}u"
        return self._signature.uniform(size)

    def index(self, index: Index) -> str:
        parts = [(self.name(atom), step) for atom, step in index.parts.items()]
        # Taken apart, the offsets of a stencil's rows need one uniform between them.
        for factors, count in sizes.terms_of(index.start).items():
            parts.append((self.size(times(*factors)) if factors else "", count))
        text = ""
        for name, step in parts:
            is_back = bool(text) and sizes.bounds(step)[1] < 0
            step = times(step, -1) if is_back else step
            product = [name, *[self.size(step)] * (step != 1 or not name)]
            sign = " - " if is_back else " + " if text else ""
            text += sign + " * ".join(filter(None, product))
        return f"({text})" if " " in text else text or "0u"

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _let(self, text: str) -> str:
        self.add(f"let {(name := self._fresh())} = {text};")
        return name

    def _guarded(self, tests: list[str], type: str, text: str, before: str = "") -> str:
        if not tests:
            if before:
                self.add(before.rstrip())
            return self._let(text)
        self.add(f"var {(name := self._fresh())} = {type}();")
        self.add(f"if ({' & '.join(tests)}) {{ {before}{name} = {text}; }}")
        return name

    def _test(self, guard: Guard) -> str:
        return " & ".join(map(self.name, guard))

    def _defined(self, one: Term) -> str:
        match one.op, one.args:
            case "load", (tensor, index, guard):
                return self._load(tensor, index, guard, one.type)
            case "call", (function, line, guard, *operands):
                self._declared |= dict.fromkeys(function.declarations)
                text = f"{function.name}({', '.join(map(self.name, operands))})"
                before = f"{LINE} = {line}u; " if function.may_fault else ""
                return self._guarded([*map(self.name, guard)], one.type, text, before)
            case "pick", (value,):
                return self.name(value)
        return self._let(self._expression(one))

    def _expression(self, one: Term) -> str:
        match one.op, one.args:
            case "div" | "mod", (index, size):
                sign = "/" if one.op == "div" else "%"
                return f"{self.index(index)} {sign} {self.size(size)}"
            case "inside", (index, size):
                return f"{self.index(index)} < {self._signature.uniform(size)}"
            case "fold", (index, size, "edge") if is_at_least(index, 0):
                return f"min({self.index(index)}, {self._signature.uniform(size)} - 1u)"
            case "fold", (index, size, mode):
                return f"wp_{mode}({self.index(index)}, {self.size(size)})"
            case "spread", args:
                count = len(args) // 2 - 1
                return f"wp_spread_{count}({', '.join(map(self.index, args))})"
            case "count", (size,):
                return f"f32({self._signature.uniform(size)})"
            case "select", (guard, then, otherwise):
                choices = f"{self.name(otherwise)}, {self.name(then)}"
                return f"select({choices}, {self._test(guard)})"
        text, *operands = one.args
        given = (
            self.index(o) if isinstance(o, Index) else self.name(o) for o in operands
        )
        return str(text.format(*given))

    def _load(self, tensor: Tensor, index: Index, guard: Guard, type: str) -> str:
        self._bind(tensor)
        at = self.index(index)
        tests = [self.name(test) for test in guard if test not in (CHECKED, CLAMPED)]
        if CHECKED in guard:
            tests.append(f"({at} < {self.size(tensor.size)})")
        elif CLAMPED in guard:
            at = f"min({at}, {self.size(sizes.add(tensor.size, -1))})"
        text = f"wp_{tensor.name}_load({at})" if _is_atomic(tensor) else ""
        return self._guarded(tests, type, text or f"{type}({tensor.name}[{at}])")

    def _bind(self, tensor: Tensor) -> None:
        self.widths[tensor.name] = 1 if tensor.type in NARROW else tensor.width


def _is_atomic(tensor: Tensor) -> bool:
    """Other threads may be writing the rest of a narrow element's word."""
    return tensor.type in NARROW and tensor.width == 1
