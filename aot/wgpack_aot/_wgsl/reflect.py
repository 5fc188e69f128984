"""A whole shader: its entry points, and what each of them uses."""

import functools
import re
from collections.abc import Iterable, Iterator

from .constants import Constants, Given
from .parser import parse
from .preprocessors import refuse_unprocessed
from .scopes import free_names
from .syntax import Declaration, Expression
from .tokens import UNCLOSED_COMMENT, Token, WgslError, tokenize
from .types import Types
from .values import scalars

# Editors and naga count lines by newlines alone, though WGSL has these breaks too.
_OTHER_BREAKS = re.compile("[\v\f\r\x85\u2028\u2029]")


class Shader:
    """A module whose every declaration can be read. Raises WgslError otherwise."""

    def __init__(self, text: str) -> None:
        self.module = module = parse(text)
        module.code = _OTHER_BREAKS.sub(" ", module.code)
        self.types = Types(module)
        if (at := module.code.find(UNCLOSED_COMMENT)) >= 0:
            raise WgslError("this comment is never closed", at)
        refuse_unprocessed(module.code, is_template=False)
        for piece in module.unreadable:
            raise piece.error
        for found in module.declarations:
            if module.names[found.name] is not found:
                raise WgslError(f"{found.name} is declared twice", found.start)
            if (code := module.text(found)).count("{") > code.count("}"):
                raise WgslError(f"a brace in {found.name} is never closed", found.start)
        self._scanned: dict[str, tuple[list[Token], list[int]]] = {}

    @property
    def entry_points(self) -> list[str]:
        return [
            found.name
            for found in self.module.declarations
            if found.keyword == "fn" and "compute" in found.attributes
        ]

    def tokens(self, name: str) -> list[Token]:
        return self._scan(name)[0]

    def mentions(self, names: Iterable[str]) -> Iterator[tuple[list[Token], int]]:
        """Yield each free name in these declarations, as tokens and an index."""
        for name in names:
            tokens, indices = self._scan(name)
            yield from ((tokens, i) for i in indices)

    def used_by(self, root: str) -> dict[str, Declaration]:
        """Return a declaration and all that it rests on, in the file's order."""
        names = self.module.names
        found, pending = {root}, [root]
        while pending:
            words = {tokens[i].text for tokens, i in self.mentions([pending.pop()])}
            new = (words & names.keys()) - found
            found |= new
            pending += new
        return {name: declared for name, declared in names.items() if name in found}

    def resources(self, entry: str) -> list[Declaration]:
        """Return the variables that an entry point has bound, by group and binding."""
        found = [
            variable
            for variable in self.used_by(entry).values()
            if variable.keyword == "var"
            and variable.qualifiers[:1] not in (("private",), ("workgroup",))
        ]
        return sorted(found, key=self._slot)

    def workgroup_size(self, entry: str, given: Given) -> list[int]:
        """Return the threads along x, y and z, with some overrides `given` values."""
        function = self.module.names[entry]
        sides = function.attributes.get("workgroup_size", ())
        if not 1 <= len(sides) <= 3:
            message = f"{entry} needs a @workgroup_size of one to three numbers"
            raise WgslError(message, function.start)
        sizes = [Constants(self.module, given).integer(side) for side in sides]
        if min(sizes) < 1:
            raise WgslError(
                f"a workgroup's size cannot be {min(sizes)}", function.start
            )
        return [*sizes, 1, 1][:3]

    def override_type(self, override: Declaration) -> str:
        """Return an override's scalar type, whether it is stated or not."""
        name = Expression("name", override.name, (), override.start, override.end)
        try:
            [value] = scalars([Constants(self.module, types_only=True).value(name)])
        except WgslError:
            message = f"cannot work out the type of {override.name}; state it"
            raise WgslError(message, override.start) from None
        return value.type

    def _slot(self, variable: Declaration) -> list[int]:
        numbers = [variable.attributes.get(name) for name in ("group", "binding")]
        if not all(numbers):
            message = f"{variable.name} needs a @group and a @binding"
            raise WgslError(message, variable.start)
        return [self.types.constants.integer(n[0]) for n in numbers if n]

    def _scan(self, name: str) -> tuple[list[Token], list[int]]:
        if name not in self._scanned:
            found = self.module.names[name]
            tokens = tokenize(self.module.code, found.start, found.end)
            self._scanned[name] = tokens, list(free_names(found, tokens))
        return self._scanned[name]


@functools.lru_cache(maxsize=16)
def reflect(text: str) -> Shader:
    """Read a text once for all the kernels and variants that share it."""
    return Shader(text)


def line_of(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
