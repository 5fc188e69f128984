"""Views: the shape and strides under which a shader sees each tensor."""

import math
from collections.abc import Callable, Collection

from .._bundle.verify import MAX_RANK
from .._errors import Error
from .._spec import shapes
from .._spec.expressions import Operand, Scope
from .._spec.fold import U32_MAX
from .._spec.layout import NARROW
from .._spec.records import Binding, ProgramRecord, ViewRecord
from .._spec.shapes import Shape
from .._spec.terms import Known, Term, Values
from .rejections import Misfit, RankTooLow, VectorTooWide
from .textures import texture_fit

# A shape in bound elements, padded to its rank, and strides unless they are row-major.
_Fitted = tuple[Shape, Shape | None]
_Fit = Callable[[Values], _Fitted]

_FLAT: ViewRecord = {"shape": None, "strides": None, "rank": 1}


class Views:
    """A variant's views. `fit` leaves them among a call's values, for the rest."""

    def __init__(
        self,
        bindings: list[Binding],
        program: ProgramRecord,
        scope: Scope,
        features: Collection[str],
    ) -> None:
        widths = {b["name"]: b["stride"] for b in bindings if b["stride"]}
        declared = program["views"]
        self._tensors = [
            b["name"]
            for b in bindings
            if b["stride"] or b["kind"] in ("texture", "sampler")
        ]
        # In order, with None for the views that differ from call to call.
        self._settled: dict[str, _Fitted | None] = {}
        self._fits: list[tuple[str, _Fit]] = []
        self._ranks: dict[str, int] = {}
        self._absent: set[str] = set()
        for name in {**widths, **declared}:
            view = declared.get(name, _FLAT)
            self._ranks[name] = rank = _rank(name, view, scope)
            if name in widths and scope.known.get(name, ...) is None:
                self._absent.add(name)
                continue
            if name in widths and view["shape"] is None and rank == 1:
                fit = _flat_fit(name, widths[name])
            else:
                fit = _fit(name, view, rank, widths.get(name), scope)
            self._settled[name] = None
            try:
                self._settled[name] = fit({})
            except (Error, KeyError, Misfit):  # It needs a call, or fails for each.
                self._fits.append((name, fit))
        for binding in bindings:
            if texture := binding.get("texture"):
                name = binding["name"]
                self._fits.append((name, texture_fit(name, texture, features)))

    def fit(self, values: Values) -> None:
        """Work out the views, or raise `Misfit`."""
        values[self] = fitted = self._settled.copy()
        for name, fit in self._fits:
            fitted[name] = fit(values)

    def operands(self, values: Values) -> tuple[Operand | None, ...]:
        """Return the operand, or None, for each binding but the uniform ones."""
        return tuple(map(values.get, self._tensors))

    def field(self, field: str) -> Term | None:
        """Return the term of a uniform such as "x.strides", if it is a view's."""
        name, _, part = field.rpartition(".")
        if part not in _PARTS:
            return None
        rank, of = self._ranks[name], _PARTS[part]
        if name in self._absent:
            return Known(0 if part == "size" or rank == 1 else (0,) * rank)
        if settled := self._settled[name]:
            value = of(*settled)
            return Known(value[0] if type(value) is tuple and rank == 1 else value)
        if rank > 1 and part == "shape":
            return lambda values: values[self][name][0]
        if rank > 1:
            return lambda values: of(*values[self][name])
        if part == "strides":
            return lambda values: _strides(*values[self][name])[0]
        return lambda values: values[self][name][0][0]


def _strides(shape: Shape, strides: Shape | None) -> Shape:
    strides = shapes.strides(shape) if strides is None else strides
    return tuple(map(U32_MAX.__and__, strides))


_PARTS: dict[str, Callable[[Shape, Shape | None], Shape | int]] = {
    "shape": lambda shape, strides: shape,
    "strides": _strides,
    "size": lambda shape, strides: math.prod(shape),
}


def _rank(name: str, view: ViewRecord, scope: Scope) -> int:
    rank = scope.count(view["rank"], f"the rank of the view {name}")({})
    if not 1 <= rank <= MAX_RANK:
        raise Error(f"the view {name} has rank {rank}, but must have 1 to {MAX_RANK}")
    return rank


def _flat_fit(name: str, width: int) -> _Fit:
    """Do what `_fit` does for the commonest view, more briefly."""

    def fit(values: Values) -> _Fitted:
        tensor = values[name]
        if not tensor.nbytes % width:
            return (tensor.nbytes // width,), None
        if width != 4 or tensor.type not in NARROW:
            raise Misfit(VectorTooWide(name, (tensor.size,), (1,), width))
        return (tensor.nbytes // width + 1,), None

    return fit


def _fit(
    name: str, view: ViewRecord, rank: int, width: int | None, scope: Scope
) -> _Fit:
    """`width` is the bytes of a bound element, or None if the view is only a shape."""
    flat = width and view["shape"] is None
    shape_of = scope.shape(
        ["attr", name, "size"] if flat else view["shape"], f"the view {name}"
    )
    strided = view["strides"] is not None
    strides_of = scope.term(view["strides"], f"the strides of {name}")

    def fit(values: Values) -> _Fitted:
        tensor = values[name] if width else None
        shape, strides = shape_of(values) or (1,), None
        if len(shape) > rank:
            raise Misfit(RankTooLow(name, shape, rank))
        if strided:
            strides = strides_of(values) or (1,)
            whole = type(strides) is tuple and _INT.issuperset(map(type, strides))
            if not whole or len(strides) != len(shape):
                raise Error(
                    f"the view {name} is {list(shape)}, but has strides {strides}"
                )
        elif tensor is not None and math.prod(shape) != tensor.size:
            raise Error(f"the view {name} is {list(shape)}, but {name} is {tensor}")
        if width and tensor is not None and tensor.itemsize != width:
            shape, strides = _widened(name, shape, strides, tensor, width)
        if padding := rank - len(shape):
            if strides is not None:
                strides = (0,) * padding + strides
            elif 0 in shape:
                # A padded stride is a divisor, so it cannot be the row-major 0.
                strides = (1,) * padding + shapes.strides(shape)
            shape = (1,) * padding + shape
        return shape, strides

    return fit


_INT = frozenset([int])


def _widened(
    name: str, shape: Shape, strides: Shape | None, tensor: Operand, width: int
) -> _Fitted:
    """Return a view in elements of `width` bytes, given one in the tensor's own."""
    size = tensor.itemsize
    last, rest = divmod(shape[-1] * size, width)
    fits = not rest or (tensor.type in NARROW and width == 4 and len(shape) == 1)
    wide = None
    if strides is not None:
        fits = fits and (strides[-1] == 1 or shape[-1] == 1)
        steps = []
        for step in strides[:-1]:
            fits = fits and step * size % width == 0
            steps.append(step * size // width)
        wide = (*steps, 1)
    if not fits:
        shown = strides or shapes.strides(shape)
        raise Misfit(VectorTooWide(name, shape, shown, width))
    return (*shape[:-1], last + 1 if rest else last), wide
