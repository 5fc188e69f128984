"""What an entry point does with its ids and its buffers, as far as its text tells.

Where the text leaves a doubt, the answers lean to the safe side: more axes, and a
buffer whose earlier contents matter.
"""

from collections.abc import Iterator

from .references import Body, Use
from .reflect import Shader
from .syntax import Declaration, Expression, TypedName

_VECTORS = ("global_invocation_id", "workgroup_id", "local_invocation_id")
_NUMBERS = ("local_invocation_index", "subgroup_invocation_id")
_LANES = "xyzwrgba0123"

_Root = Declaration | TypedName


class Habits:
    def __init__(self, shader: Shader, entry: str) -> None:
        self._module, self._entry = shader.module, shader.module.names[entry]
        used = shader.used_by(entry).values()
        self._bodies = {f.name: Body(self._module, f) for f in used if f.body}
        self._uses = [(b, use) for b in self._bodies.values() for use in b.uses()]

    def ranks(self) -> dict[str, int]:
        """Return how many axes it reads of each built-in id that it uses."""
        ranks = {}
        for parameter in self._entry.members:
            struct = self._module.names.get(self._module.unalias(parameter.type).text)
            for holder in struct.members if struct else [parameter]:
                path = (holder.name,) if struct else ()
                for builtin in holder.attributes.get("builtin", ()):
                    rank = self._rank(parameter, path, frozenset())
                    if rank and builtin.text in (*_VECTORS, *_NUMBERS):
                        ranks[builtin.text] = rank if builtin.text in _VECTORS else 1
        return ranks

    def is_only_written(self, variable: Declaration) -> bool:
        """Say whether it stores to a buffer, and reads only what it has just stored."""
        touches = list(self._touches(variable, frozenset()))
        stores = [(body, use) for body, use, is_store in touches if is_store]
        return bool(stores) and all(
            any(own is body and _covers(body, store, use) for own, store in stores)
            for body, use, is_store in touches
            if not is_store
        )

    def _rank(self, root: _Root, path: tuple[str, ...], seen: frozenset[int]) -> int:
        """Return the last axis that is read of the vector at `path` inside `root`."""
        rank = 0
        for body, use in self._of(root, seen):
            steps = use.reference.path
            if any(a != b.text for a, b in zip(path, steps, strict=False)):
                continue
            if len(steps) > len(path):
                rank = max(rank, _last_axis(steps[len(path)]))
            elif copy := self._receiver(body, use.node):
                inside = path[len(steps) :]
                rank = max(rank, self._rank(copy, inside, seen | {root.start}))
            else:
                return 3
        return rank

    def _touches(
        self, root: _Root, seen: frozenset[int]
    ) -> Iterator[tuple[Body, Use, bool]]:
        """Yield each use that reads or writes, and whether it only writes."""
        for body, use in self._of(root, seen):
            if use.kind != "pointer":
                yield body, use, use.kind == "store"
            elif receiver := self._receiver(body, use.node):
                yield from self._touches(receiver, seen | {root.start})
            else:
                function = body.tokens[body.indices(use.node)[0] - 2].text
                if function != "arrayLength":
                    yield body, use, function == "atomicStore"

    def _of(self, root: _Root, seen: frozenset[int]) -> list[tuple[Body, Use]]:
        uses = self._uses if root.start not in seen else []
        return [(b, use) for b, use in uses if use.reference.root.start == root.start]

    def _receiver(self, body: Body, node: Expression) -> _Root | None:
        """Return the parameter or the local name that is given a value, if one is."""
        for call, callee in body.calls():
            name, *arguments = call.operands
            if callee and callee.keyword == "fn":
                for given, parameter in zip(arguments, callee.members, strict=False):
                    if given == node:
                        return parameter
            elif name.text.startswith("vec3") and arguments == [node]:
                return self._receiver(body, call)
        return next((local for local in body.locals() if local.value == node), None)


def _last_axis(step: Expression) -> int:
    """Return the highest axis of a swizzle or an index, counted from 1."""
    lanes = step.text or step.operands[1].text.rstrip("iu")
    is_plain = step.form == "member" or step.operands[1].form == "literal"
    if not is_plain or not set(lanes) <= set(_LANES):
        return 3
    return min(max(_LANES.index(lane) % 4 + 1 for lane in lanes), 3)


def _covers(body: Body, store: Use, read: Use) -> bool:
    """Say whether a store surely runs before a read, and is to the same place."""
    if store.value is None or read.node.start < store.value[1]:
        return False
    if body.tokens[body.index_at(store.value[1])].text == ")":
        return False  # The last clause of a `for` runs after the body that follows it.
    written, wanted = body.indices(store.node), body.indices(read.node)
    depth = 0
    for token in body.tokens[written.stop : wanted.start]:
        depth += (token.text == "{") - (token.text == "}")
        if depth < 0:
            return False

    def spelled(indices: range) -> list[object]:
        return [body.meaning(i) or body.tokens[i].text for i in indices]

    def may_change(index: int) -> bool:
        found, reference = body.meaning(index), body.named(index)
        is_variable = isinstance(found, Declaration) and found.keyword in ("var", "fn")
        return is_variable or bool(reference and reference.is_pointer)

    # In an index, a variable, a function or a pointer may give another value later.
    indices = (i for step in store.reference.path for i in _index_tokens(body, step))
    own = (i for i in indices if i in written)
    return not any(map(may_change, own)) and spelled(written) == spelled(wanted)


def _index_tokens(body: Body, step: Expression) -> range:
    return body.indices(step.operands[1]) if step.form == "index" else range(0)
