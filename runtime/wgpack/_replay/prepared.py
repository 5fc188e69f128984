"""A plan made ready for one device: what every call of one signature shares."""

from typing import Any

from .._api.dtypes import DTYPES, struct_dtype
from .._bundle.reader import Bundle
from .._gpu.memory import size_class
from .._select.plan import Launch, Plan, Shader, Zero
from .._spec.fold import round_up
from .._spec.limits import DeviceFacts


class Prepared:
    """A plan, with its uniform blocks and constants laid out in one buffer.

    Calls share that buffer and nothing rewrites it, so no call can see another's
    uniforms. A captured call that uses a `Scalar` has a copy to itself.
    """

    def __init__(
        self,
        bundle: Bundle,
        kernel: str,
        plan: Plan,
        names: list[str],
        dtypes: list[Any],
        device: DeviceFacts,
    ) -> None:
        self.bundle, self.kernel, self.plan, self.names = bundle, kernel, plan, names
        self.buffer: Any = None
        self.sizes = [size_class(t.operand.nbytes) for t in plan.temps]
        known = DTYPES | {o.type: d for o, d in zip(plan.given, dtypes, strict=True)}
        known |= {type: struct_dtype(s) for type, s in plan.structs.items()}
        self.outputs = [
            (o.slot, (o.type, o.shape), known[o.type]) for o in plan.outputs.values()
        ]
        self.shaders: list[Shader] = []
        self.zeroed = {op.operand.slot for op in plan.ops if isinstance(op, Zero)}
        self.written = set(self.zeroed)
        self.read: set[int] = set()
        # Where each constant, uniform block and host-made plan block starts.
        self.offsets: dict[object, int] = {}
        blocks: dict[object, bytes] = {-1 - i: c for i, c in enumerate(plan.constants)}
        for i, op in enumerate(plan.ops):
            if isinstance(op, Launch):
                self._add_launch(i, op, blocks)
        alignment = max(
            device.limits["min-uniform-buffer-offset-alignment"],
            device.limits["min-storage-buffer-offset-alignment"],
        )
        data = bytearray()
        for name, block in blocks.items():
            self.offsets[name] = len(data)
            data += block.ljust(round_up(len(block), alignment), b"\0")
        self.data = bytes(data)

    def _add_launch(self, i: int, op: Launch, blocks: dict[object, bytes]) -> None:
        blocks[i, "uniforms"] = op.shader.uniforms
        if op.plan is not None:
            blocks[i, "plan"] = op.plan
        if op.planner is not None:
            blocks[i, "planner"] = op.planner.uniforms
            self.shaders.append(op.planner)
        self.shaders.append(op.shader)
        bindings = self.bundle._variant(op.shader.key)["bindings"]
        for binding, operand in zip(bindings, op.shader.operands, strict=False):
            if operand is not None:
                slots = self.read if binding["kind"] == "read" else self.written
                slots.add(operand.slot)

    def skeleton(self) -> object:
        """All that must stay the same for `data` and grids to be swapped in place."""
        operands = [(shader.key, shader.operands) for shader in self.shaders]
        return operands, self.zeroed, self.plan.temps, self.offsets
