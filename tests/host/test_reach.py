"""The programs that a call in a trace may take, against the runtime's own choices."""

import itertools

import pytest

import wgpack
from planning import selector_for
from stock_calls import calls
from wgpack._spec.expressions import Operand
from wgpack._spec.keys import shader_key, split_key
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts
from wgpack_aot._build import read_project
from wgpack_aot._graph.lowering.reach import possible
from wgpack_aot._graph.model import Value
from wgpack_aot._graph.symbols.sizes import free
from wgpack_aot._read.templates import stock_root


@pytest.fixture(scope="module")
def kernels():
    return read_project(stock_root()).kernels


def tensors_in(args):
    return {n: v for n, v in args.items() if isinstance(v, tuple) and v[0] in ITEMSIZE}


def keys_of(kernel, args, size=lambda size: size):
    values = {
        name: Value(type, ITEMSIZE[type], tuple(map(size, shape)))
        for name, (type, shape) in tensors_in(args).items()
    }
    taken = possible(kernel, args | values)
    return {shader_key(kernel.name, program.name, axes) for program, axes in taken}


@pytest.mark.parametrize("features", [["shader-f16"], ["shader-f16", "subgroups"]])
def test_what_the_runtime_chooses_is_possible(kernels, features):
    device = DeviceFacts(frozenset(features), BASELINE_LIMITS)
    selector, compared = selector_for(wgpack.Bundle.open(), device), 0
    for type, (m, n) in itertools.product(("f32", "f16"), [(1, 3), (130, 2048)]):
        for name, args in calls(type, m, n):
            operands = {
                arg: Operand(slot, element, ITEMSIZE[element], shape)
                for slot, (arg, (element, shape)) in enumerate(tensors_in(args).items())
            }
            keys = selector.plan(name, args | operands).keys()
            chosen = {key for key in keys if split_key(key)[0] == name}
            fixed = keys_of(kernels[name], args)
            any_size = keys_of(kernels[name], args, lambda size: free(f"n{size}"))
            assert fixed and chosen <= fixed <= any_size, (name, args)
            compared += len(chosen)
    assert compared > 200


def test_types_and_sizes_rule_programs_out(kernels):
    def keys(*shape):
        return keys_of(kernels["exp"], {"x": ("f32", shape)})

    narrow, wide, n = "exp[T=f32,V=1]", "exp[T=f32,V=4]", free("n")
    assert keys(3) == {narrow}
    assert keys(n) == keys(n, 4) == {narrow, wide}
    assert keys_of(kernels["exp"], {"x": ("i32", (3,))}) == set()


def test_a_join_of_many_bakes_only_its_type(project):
    manifest = 'trace = "f.py:f"\nfusion = false\ninputs.x = { type = "i32" }'
    project.manifest(manifest, "f")
    project.template("f = lambda ops, x: ops.concat(x, x, x)", "f.py")
    baked = project.bundle().keys()
    assert {split_key(key)[2]["T"] for key in baked if "concat" in key} == {"i32"}


def test_a_fallback_keeps_only_the_variants_that_its_steps_params_reach(project):
    project.more("""
        params.mode.type = "int"
        axes.MODE = { values = [0, 1], from = "mode" }
    """)
    project.manifest(
        """
        inputs.x.type = "f32"
        outputs.y = { type = "f32", shape = "x.shape" }
        [[programs]]
        name = "wide"
        template = "k.j2"
        threads = "y.size"
        workgroup_size = 1024
        [[programs]]
        name = "by_k"
        steps = [{ call = "k", args = { x = "x", y = "y", mode = 1 } }]
        """,
        "outer",
    )
    bundle = project.bundle(keep_usage=project.write("used.txt", "outer.wide[]"))
    assert sorted(bundle.keys()) == ["k[MODE=1,T=f32]", "outer.wide[]"]
