"""Walking, making and rewriting stored expressions, which only the builder does."""

from collections.abc import Callable, Iterator

from wgpack._spec.forms import ATTRIBUTES, FORMS, Form, unpack
from wgpack._spec.records import Expr

# The forms that a planner can work out. Each needs its WGSL and its bounds.
ON_GPU = (
    *("+", "-", "*", "//", "%", "==", "!=", "<", "<=", ">", ">="),
    *("not", "if", "and", "or", "ceil_div", "max", "min"),
)
# The forms and attributes that are refused where an integer is wanted.
GIVES = {
    **dict.fromkeys(("/", "sqrt", "to_f32"), "float"),
    **dict.fromkeys(("tuple", "shape"), "tuple"),
    "type": "type",
}


def walk(expr: Expr) -> Iterator[tuple[Expr, int]]:
    """Yield every part and its depth. A form comes before it is looked into."""
    stack = [(expr, 1)]
    while stack:
        part, depth = stack.pop()
        yield part, depth
        stack += [(operand, depth + 1) for operand in reversed(unpack(part)[1])]


def tuple_of(*items: Expr) -> Expr:
    return ["tuple", *items]


def name_of(expr: Expr) -> str | None:
    return unpack(expr)[0]


def label_of(expr: Expr) -> str:
    """Return a string's text, or the name of an attribute or a limit."""
    return str(expr[-1])


def form_of(expr: Expr) -> Form | None:
    """Return the row that describes a form: for an attribute, the attribute's own."""
    name = name_of(expr)
    if name is None:
        return None
    return ATTRIBUTES[label_of(expr)] if name == "attr" else FORMS[name]


def map_operands(function: Callable[[Expr], Expr], expr: Expr) -> Expr:
    """Return the same form, with `function` applied to each operand."""
    name, operands = unpack(expr)
    if name is None:
        return expr
    return [name, *map(function, operands), *expr[1 + len(operands) :]]
