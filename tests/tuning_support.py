"""A kernel to tune, and tables for it."""

# Every variant doubles x. SPIN only wastes time, and `narrow` is right for even sizes.
MANIFEST = """\
axes.T = ["f32", "f16"]
inputs.x = { type = "T" }
inputs.extra = { type = "T", optional = true }
outputs.y = { type = "T", shape = "x.shape", start = "overwritten" }
params.mode = { type = "int", default = 0 }
uniforms.zero = { type = "f32", default = 0.0 }

[[programs]]
name = "wide"
template = "k.j2"
threads = "y.size"
axes.SPIN = [3000, 0]
prefer = "x.size >= 16"

[[programs]]
name = "narrow"
template = "k.j2"
threads = "y.size"
constants.SPIN = 3000
when = "x.size % 2 == 0"
prefer = "x.size < 16"
"""
TEMPLATE = """\
{% call main() %}
  var waste = f32(x[global_idx]);
  for (var i = 0u; i < {{ SPIN }}u; i++) { waste = sin(waste); }
  y[global_idx] = 2 * x[global_idx] + {{ T }}(waste * uniforms.zero);
{% endcall %}
"""
# Its second program does the work twice.
CALLER = """\
inputs.x = { type = "f32" }
outputs.y = { type = "f32", shape = "x.shape" }

[[programs]]
name = "by_k"
steps = [{ call = "k", args = { x = "x", y = "y" } }]

[[programs]]
name = "twice"
scratch.spare = { type = "f32", shape = "x.shape" }
steps = [
  { call = "k", args = { x = "x", y = "spare", mode = 1 } },
  { call = "k", args = { x = "x", y = "y", mode = 2 } },
]
"""
SLOW, FAST, NARROW = (
    "k.wide[SPIN=3000,T=f32]",
    "k.wide[SPIN=0,T=f32]",
    "k.narrow[T=f32]",
)
CARD = "Some Card / Vulkan / wgpu"


def tunable(project):
    project.manifest(MANIFEST)
    project.template(TEMPLATE)
    return project


def entry(call="k(f32[64])", use=FAST, default=SLOW, header="calls"):
    return f'[[{header}]]\ncall = "{call}"\ndefault = "{default}"\nuse = "{use}"\n'


def table(project, *entries, adapter=CARD, name="tuning/a.tuning.toml"):
    return project.write(name, f'adapter = "{adapter}"\n' + "".join(entries))
