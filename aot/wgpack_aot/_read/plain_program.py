"""A program of plain WGSL: its grid, its overrides, and what baking it needs."""

from wgpack._spec.records import Binding, Expr

from .._support.errors import suggest
from .._support.keys import planner_key
from .._wgsl.fields import suits_a_uniform
from .grid import sides_of
from .model import KernelDecl, PlainSpec, Program, ShaderDecl, ViewDecl
from .names import Formula
from .reflected import EntryPoint
from .sizing import split_sizing
from .tree import tuple_of


def plain_shader(kernel: KernelDecl, program: Program, entry: EntryPoint) -> ShaderDecl:
    table, names = program.node, program.names
    keys = table.table()
    written = names.parse(keys.get("threads") or keys["workgroups"])
    extents = sides_of(written, names) or [written]
    for extent in extents:
        names.refuse_unless_integer(extent)
    extents += [Formula(1, table)] * (3 - len(extents))
    work: list[Expr] = [extent.expr for extent in extents]
    sizing = None
    if kernel.counts:
        values = {str(i): extent for i, extent in enumerate(extents)}
        values |= program.counted_uniforms()
        key = planner_key(kernel.name, program.name)
        _, sizing = split_sizing(key, Formula(0, table), values, names)
        work = [sizing["values"].pop(str(i)) for i in range(3)]
    _check_overrides(kernel, program, entry, extents)
    for buffer in entry.buffers.values():
        if header := buffer.storage.header:
            kernel.structs.setdefault(*header)
    start = table.get("workgroup_start", "zeroed")
    return ShaderDecl(
        keys["wgsl"].text(),
        unit="threads" if "threads" in keys else "workgroups",
        work=tuple_of(*work),
        workgroup_size=Formula(1, table),  # The shader has its own.
        workgroup_memory=names.static(table.get("workgroup_memory", "None")),
        workgroup_start=start.choice(("zeroed", "overwritten"), "a start"),
        views=_scratch_views(program, entry),
        sizing=sizing,
        in_place={},
        plain=_spec(entry),
    )


def _scratch_views(program: Program, entry: EntryPoint) -> dict[str, ViewDecl]:
    """Return views that refuse scratch which is too small, since no `when` can."""
    views = {}
    for tensor in program.scratch:
        buffer, name = entry.buffers.get(tensor.name), tensor.name
        if buffer and buffer.storage.is_framed:
            least = ["ceil_div", buffer.storage.least, ["attr", name, "itemsize"]]
            shape = ["max", ["attr", name, "size"], least]
            one, none = Formula(1, tensor.node), Formula(None, tensor.node)
            views[name] = ViewDecl(shape, None, rank=one, vector=one, bound_as=none)
    return views


def _check_overrides(
    kernel: KernelDecl, program: Program, entry: EntryPoint, extents: list[Formula]
) -> None:
    names = program.names
    for override in entry.overrides:
        name, kind = override.name, names.kinds.get(override.name)
        if kind and kind != "constant" and not names.is_static(name):
            raise names.nodes[name].error(
                f"{name} is an override, which is fixed when the shader is baked; make "
                'it an axis, whose "from" can name a param'
            )
        if not kind and override.value is None:
            raise entry.file.node(None, override.start).error(
                f"the override {name} has no value; give it one in the manifest's "
                "[axes] or [constants]"
            )
    # An axis or a constant that is nearly an override's name was meant to set it.
    unset = [o.name for o in entry.overrides if o.name not in names.kinds]
    formulas = [*extents, *program.when, *(a.source for a in program.axes if a.source)]
    exprs = [*names.lets.values(), *(formula.expr for formula in formulas)]
    used = names.uses(tuple_of(*exprs)).union(o.name for o in entry.overrides)
    used |= {tensor.type for tensor in kernel.inputs + kernel.outputs + program.scratch}
    for name, kind in names.kinds.items():
        is_meant = kind in ("axis", "constant") and name not in used
        if is_meant and (hint := suggest(name, unset)):
            raise names.nodes[name].error(f"{entry.name} uses no override {name}{hint}")


def _spec(entry: EntryPoint) -> PlainSpec:
    bindings = {
        buffer.variable.name: Binding(
            name=name,
            kind="read_write" if buffer.is_written else "read",
            stride=buffer.storage.unit,
        )
        for name, buffer in entry.buffers.items()
    }
    variables = [*entry.blocks, *(b.variable.name for b in entry.buffers.values())]
    with entry.file.reading() as shader:
        used = [found for name in variables for found in shader.used_by(name).values()]
        types = [shader.types.of(shader.module.names[name]) for name in entry.blocks]
        suits = all(suits_a_uniform(shader.types, type) for type in types)
    return {
        "needs_storage": not suits,
        "textures": {name: t.variable.name for name, t in entry.textures.items()},
        "samplers": list(entry.samplers),
        "structs": sorted({found.name for found in used if found.keyword == "struct"}),
        "entry": entry.name,
        "bindings": bindings,
        "arrays": {
            buffer.variable.name: [buffer.storage.fixed, buffer.storage.stride]
            for buffer in entry.buffers.values()
            if buffer.storage.stride
        },
        "blocks": entry.blocks,
        "uniforms": entry.layout,
        "paths": {name: number.path for name, number in entry.numbers.items()},
    }
