"""Making `arrayLength` the tensor's own.

WGSL's `arrayLength` measures the binding, which may be larger than the tensor. So each
call is replaced by a number from the uniform block. A function that takes a pointer to
such an array gets a further parameter, and its callers pass the length along.
"""

from collections.abc import Callable, Iterator

from .._expand.jobs import Job
from .._wgsl.references import Body, bodies
from .._wgsl.syntax import Declaration, Expression, Module, TypedName
from .._wgsl.tokens import WgslError
from .._wgsl.types import Types, is_runtime_sized
from . import elements, text

ARRAY_LENGTH = "arrayLength"
# Returns WGSL for the length of the array that ends a variable, or None if it has no
# such array. It is given the variable's name, and the position for an error.
LengthOf = Callable[[str, int], str | None]


def with_own_lengths(module: Module, length_of: LengthOf) -> str:
    """Return the code with no call of `arrayLength`. Lines stay as they are."""
    edits: list[text.Edit] = []
    for body in bodies(module):
        for _, parameter in _measurable(module, body.function):
            at = parameter.end
            edits.append((at, at, f", wp_{parameter.name}_length: u32"))
        for call, callee in body.calls():
            name, *arguments = call.operands
            if callee is not None:
                for i, _ in _measurable(module, callee):
                    for given in arguments[i : i + 1]:
                        length = _length(module, body, given, length_of)
                        edits.append((given.end, given.end, f", {length}"))
            elif name.text == ARRAY_LENGTH and len(arguments) == 1:
                length = _length(module, body, arguments[0], length_of)
                edits.append((call.start, call.end, length))
    return text.edit_within_lines(module.code, edits)


def lengths_in_template(job: Job, words: set[str]) -> LengthOf:
    """Return the lengths for a template of these words, from its views' sizes."""
    views = {v["wgsl_name"]: v for v in elements.bind(job, words)[0]["views"]}

    def length_of(variable: str, at: int) -> str | None:
        view = views.get(variable)
        if view is None or not view["element"]:
            return None
        if view["strided"]:
            raise WgslError(
                f"the view of {variable} has strides, so it does not tell the "
                f"tensor's length; in place of {ARRAY_LENGTH}, use a uniform that is "
                f'derived from "{view["name"]}.size"',
                at,
            )
        size = f"uniforms.wp_{variable}_size"
        # With `load` or `store`, a view counts narrow elements, and not their words.
        if view["scalar"] in ("u32", "i32") and view["stride"] < 4:
            each = 4 // view["stride"]
            return f"({size} / {each}u + u32({size} % {each}u != 0u))"
        return size

    return length_of


def _measurable(module: Module, found: Declaration) -> Iterator[tuple[int, TypedName]]:
    """Yield the parameters that point to a runtime-sized array, with their numbers."""
    for i, parameter in enumerate(found.members):
        target = module.pointee(parameter.type, "storage")
        if target and is_runtime_sized(Types(module).resolve(target)):
            yield i, parameter


def _length(module: Module, body: Body, node: Expression, length_of: LengthOf) -> str:
    found = body.reference(node)
    if found and found.is_pointer:
        root, steps = found.root, found.path
        written = root.type
        if isinstance(root, TypedName):
            written = module.pointee(root.type, "storage")
        if _is_the_last_member(module, written, steps):
            if isinstance(root, TypedName):
                return f"wp_{root.name}_length"
            if length := length_of(root.name, node.start):
                return length
    raise WgslError(
        f"{module.text(node)} is no pointer to a buffer's runtime-sized array",
        node.start,
    )


def _is_the_last_member(
    module: Module, type: Expression | None, steps: tuple[Expression, ...]
) -> bool:
    """Say whether the steps into a type are none, or the one to its last member."""
    struct = module.names.get(module.unalias(type).text) if type else None
    last = [member.name for member in struct.members[-1:]] if struct else []
    return [step.text for step in steps] in ([], last)
