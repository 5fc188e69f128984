"""The lines of an entry point that find a thread's place in a grid (`_read/grid.py`).

The workgroup stays flat too, since naga allows subgroup built-ins in no other.
"""

import math

from .._expand.jobs import Job
from .._read.grid import side_uniforms


class WorkgroupSize(int):
    """What a template sees of a size with sides: their product, which it can index."""

    sides: list[int]

    def __new__(cls, sides: list[int]) -> "WorkgroupSize":
        size = super().__new__(cls, math.prod(sides))
        size.sides = [*sides, 1, 1][:3]
        return size

    def __getitem__(self, i: int) -> int:
        return self.sides[i]


def uniforms(job: Job) -> list[str]:
    return side_uniforms(job["unit"], len(job["workgroup_sides"] or ()))


def place(job: Job) -> list[str]:
    """Return statements that give the ids, and turn surplus threads away."""
    x, y, z = WorkgroupSize(job["workgroup_sides"] or []).sides
    on_gpu = job["grid_values"] or ()
    sides = [f"{'wp_plan' if n in on_gpu else 'uniforms'}.{n}" for n in uniforms(job)]
    sides += ["1u"] * (3 - len(sides))
    by_threads = job["unit"] == "threads"
    # A side is 1 or more wherever a workgroup gets this far.
    groups = "(wp_sides - 1u) / wp_size + 1u" if by_threads else "wp_sides"
    group = [
        ["workgroup_idx", "0u", "0u"],
        ["workgroup_idx % wp_groups.x", "workgroup_idx / wp_groups.x", "0u"],
        [
            "workgroup_idx % wp_groups.x",
            "workgroup_idx / wp_groups.x % wp_groups.y",
            "workgroup_idx / wp_groups.x / wp_groups.y",
        ],
    ][len(uniforms(job)) - 1]
    local = f"local_idx % {x}u, local_idx / {x}u % {y}u, local_idx / {x * y}u"
    lines = [
        f"let wp_size = vec3({x}u, {y}u, {z}u);",
        f"let wp_sides = vec3({', '.join(sides)});",
        f"let wp_groups = {groups};",
        f"let wp_group = vec3({', '.join(group)});",
        f"let wp_local = vec3({local});",
    ]
    if by_threads:
        # Not by global_id, which can wrap in the last workgroup.
        lines.append("if any(wp_local >= wp_sides - wp_group * wp_size) { return; }")
    ids = {
        "group_id": "wp_group",
        "local_id": "wp_local",
        "global_id": "wp_group * wp_size + wp_local",
    }
    # These names were once free for a project's own use, so its own come first.
    taken = {*job["structs"], *(view["wgsl_name"] for view in job["views"])}
    taken.update(job["samplers"], (t["wgsl_name"] for t in job["textures"]))
    lines += [f"let {name} = {ids[name]};" for name in ids if name not in taken]
    return [f"  {line}" for line in lines]
