"""The entry point that is baked around a plain shader's own."""

from collections.abc import Callable

from .._wgsl.reflect import Shader
from .._wgsl.syntax import TypedName
from .._wgsl.tokens import WgslError

# The new names of the author's entry point, and of anything else called main. They do
# not start with wp_, since a debug bake leaves such functions unchecked.
ENTRY, OWN_MAIN = "wgpack_entry", "wgpack_main"
GROUP, LANE = "wp_workgroup_id", "wp_local_invocation_index"


def builtins_of(shader: Shader, entry: str) -> dict[str, str]:
    """Return the type of each built-in value that an entry point takes."""
    found = {}

    def note(name: str, type: str) -> str:
        found[name] = type
        return name

    _arguments(shader, entry, note)
    return found


def entry_point(
    shader: Shader, entry: str, sides: list[int], first: str | None, counted: bool
) -> list[str]:
    """Return main(). `first` is a statement for all the threads of a workgroup.

    A `counted` grid may be launched on its bound, so the surplus is turned away, and
    the shader is given the grid that the counts ask for.
    """
    builtins, body = builtins_of(shader, entry), []
    if counted:
        builtins.pop("num_workgroups", None)
        outside = " || ".join(f"{GROUP}.{axis} >= wp_plan.wp_{axis}" for axis in "xyz")
        body += [
            f"if {outside} {{ return; }}",
            "let wp_num_workgroups = vec3(wp_plan.wp_x, wp_plan.wp_y, wp_plan.wp_z);",
        ]
    if counted or first:
        builtins = {"workgroup_id": "vec3<u32>", **builtins}
    if first:
        builtins.setdefault("local_invocation_index", "u32")
        body.append(first)
    arguments = _arguments(shader, entry, lambda name, _: f"wp_{name}")
    return [
        f"@compute @workgroup_size({', '.join(map(str, sides))})",
        "fn main(",
        *(f"  @builtin({name}) wp_{name}: {type}," for name, type in builtins.items()),
        ") {",
        *(f"  {line}" for line in body),
        f"  {ENTRY}({arguments});",
        "}",
    ]


def _arguments(shader: Shader, entry: str, value: Callable[[str, str], str]) -> str:
    """Spell an entry point's arguments, with `value` for each built-in and its type."""
    module = shader.module

    def argument(parameter: TypedName, may_be_struct: bool) -> str:
        if builtin := parameter.attributes.get("builtin"):
            return value(builtin[0].text, " ".join(module.text(parameter.type).split()))
        struct = module.names.get(module.unalias(parameter.type).text)
        if not (may_be_struct and struct and struct.keyword == "struct"):
            raise WgslError(
                f"{parameter.name} needs a @builtin, since it is an input of {entry}",
                parameter.start,
            )
        return f"{struct.name}({', '.join(argument(m, False) for m in struct.members)})"

    return ", ".join(argument(p, True) for p in module.names[entry].members)
