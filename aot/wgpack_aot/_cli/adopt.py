"""`wgpack init --from`: a first manifest for each entry point of a plain shader.

A shader does not say which buffers are results, how large they are or how much to
launch. A buffer that it only writes is taken for a result. The sizes are guessed from
its first input, and each guess is marked as one. Where no input has a size for each
axis of the ids that it reads, the grid is left to the caller.
"""

import json
import math
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from wgpack import Error
from wgpack._spec.textures import FORMATS

from .._read import reserved
from .._read.reflected import EntryPoint, ShaderFile, read_entry
from .._wgsl import fields
from .._wgsl.habits import Habits
from .._wgsl.reflect import Shader
from .._wgsl.tokens import WgslError
from .init import write_new

_SIDES = (("width", "columns", "cols"), ("height", "rows"), ("depth",))
# Python reads a byte of a name that is not UTF-8 as one of these.
_NOT_UNICODE = re.compile("[\ud800-\udfff]")
_GUESS = "  # a guess"
_FILL_IN = "  # no input tells this; fill it in, or pass it with each call"
_NEXT = """\
Wrote {files}.

A shader does not say how large its results are or how much to launch, so check the
lines marked as guesses. Then bake:

  wgpack build {folder} -o kernels.wgpack"""


def adopt(source: Path, directory: Path) -> str:
    """Write the manifests, and copy the shader unless it is under templates/."""
    file = ShaderFile.read(source)
    templates = Path(os.path.realpath(directory / "templates"))
    real = Path(os.path.realpath(source.parent), source.name)
    files: dict[Path, str | bytes] = {}
    if real.is_relative_to(templates):
        name = real.relative_to(templates).as_posix()
        if _NOT_UNICODE.search(name):
            raise Error(
                f"{source}: its name is not UTF-8, so no manifest can spell it; "
                "rename it"
            )
    else:
        name = _NOT_UNICODE.sub("_", source.name)
        files[directory / "templates" / name] = source.read_bytes()
    name = f"./{name}" if name.startswith("stock/") else name
    with file.reading() as shader:
        entries = file.entry_points()
        for entry in entries:
            kernel = _kernel_name(entry if len(entries) > 1 else source.stem)
            path = directory / "manifests" / f"{kernel}.toml"
            if path in files:
                raise Error(f"two entry points would both be the kernel {kernel}")
            draft = _Draft(read_entry(file, entry, {}), shader)
            files[path] = "\n".join([*draft.lines(name, len(entries) > 1), ""])
    write_new(files)
    written = ", ".join(map(str, files))
    return _NEXT.format(files=written, folder=shlex.quote(str(directory)))


def _kernel_name(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", plain).strip("_")
    return f"kernel_{name}".rstrip("_") if reserved.python_objection(name) else name


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _listed(sides: list[str]) -> str:
    quoted = ", ".join(map(_quoted, sides))
    return f"[{quoted}]" if len(sides) > 1 else quoted


def _key(name: str) -> str:
    return name if name.isascii() else _quoted(name)


class _Draft:
    def __init__(self, entry: EntryPoint, shader: Shader) -> None:
        self._entry, self._shader = entry, shader
        habits = Habits(shader, entry.name)
        self._ids = habits.ranks()
        self._rank = max([self._workgroup_rank(), *self._ids.values()])
        self._results = [
            name
            for name, buffer in entry.buffers.items()
            if buffer.is_written and habits.is_only_written(buffer.variable)
        ]
        arrays = [n for n, b in entry.buffers.items() if b.storage.stride]
        inputs = [name for name in arrays if name not in self._results]
        inputs.sort(key=lambda name: entry.buffers[name].is_written)
        # The tensor whose size the others are taken to follow.
        self._model = next(iter([*inputs, *arrays]), None)
        images = [n for n, t in entry.textures.items() if t.access != "write"]
        self._image = next(iter(images), None)  # It comes before the model.
        self._has_input = bool(inputs or images)

    def lines(self, wgsl: str, names_entry: bool) -> Iterator[str]:
        yield f"wgsl = {_quoted(wgsl)}"
        if names_entry:
            yield f"entry = {_quoted(self._entry.name)}"
        # A shader that tells no threads apart has a workgroup for each item.
        by_group = self._ids.keys() == {"workgroup_id"}
        unit = "workgroups" if by_group else "threads"
        sides, asked = self._sides() or self._canvas(), []
        if not sides and not self._ids.keys() & {
            "global_invocation_id",
            "workgroup_id",
        }:
            yield f"workgroups = 1{_GUESS}"
        elif len(sides) < max(self._ids.values(), default=0):
            asked = [f"{unit}_{axis}" for axis in "xyz"[: self._rank]]
            yield f"{unit} = {_listed(asked)}{_FILL_IN}"
        else:
            yield f"{unit} = {_listed(sides)}{_GUESS}"
            yield from self._checks()
        for title, advice, lines in (
            (
                "params",
                "The caller gives these, until the grid is derived from a tensor.",
                (f'{name} = {{ type = "int" }}' for name in asked),
            ),
            ("outputs", "A binding that is not listed is an input.", self._outputs()),
            (
                "uniforms",
                "Each is an argument, unless it is derived.",
                self._uniforms(),
            ),
            ("samplers", "A shader does not say how these sample.", self._samplers()),
            ("constants", "An override can be an axis instead.", self._constants()),
        ):
            if body := list(lines):
                yield from ["", f"# {advice}", f"[{title}]", *body]

    def _canvas(self) -> list[str]:
        """Return the sides of the first texture, for a shader that reads no tensor."""
        return next((self._texture_sides(name) for name in self._entry.textures), [])

    def _texture_sides(self, name: str) -> list[str]:
        rank = int(self._entry.textures[name].dimension[0])
        return [f"{name}.shape[{i}]" for i in reversed(range(rank))]

    def _checks(self) -> Iterator[str]:
        """Refuse a tensor of another rank, of which the grid would cover a part."""
        if (name := self._model) and not self._image and len(self._sides()) > 1:
            item = self._entry.buffers[name].storage.shape
            axes = ["depth", "height", "width"][-self._rank :] + list(map(str, item))
            test = _quoted(f"{name}.rank == {len(axes)}")
            wanted = f"{name} must be [{', '.join(axes)}], but is {{{name}.shape}}"
            yield f"checks = [{{ test = {test}, message = {_quoted(wanted)} }}]"

    def _workgroup_rank(self) -> int:
        function = self._shader.module.names[self._entry.name]
        sides = function.attributes.get("workgroup_size", ())
        rank = 1
        for number, side in enumerate(sides[:3], 1):
            try:
                rank = (
                    rank if self._shader.types.constants.integer(side) == 1 else number
                )
            except WgslError:  # It is an override that has no value yet.
                rank = number
        return rank

    def _sides(self) -> list[str]:
        """Return expressions for the model's extent in items, with x first."""
        if name := self._image:
            return self._texture_sides(name)
        if (name := self._model) is None:
            return []
        storage = self._entry.buffers[name].storage
        if storage.header:
            size = f"{name}.size * {name}.itemsize"
            return [f"({size} - {storage.fixed}) // {storage.stride}"]
        if self._rank > 1:
            return [f"{name}.shape[{i}]" for i in reversed(range(self._rank))]
        numbers = math.prod(storage.shape)
        return [f"{name}.size // {numbers}" if numbers > 1 else f"{name}.size"]

    def _outputs(self) -> Iterator[str]:
        for name, buffer in self._entry.buffers.items():
            storage = buffer.storage
            if not buffer.is_written:
                continue
            if name not in self._results:
                yield f"# The shader reads {name}, so the caller gives it."
                yield f'# {_key(name)} = {{ shape = "..." }}  # to start from zeros'
            elif not self._has_input or storage.header:
                yield f"# Nothing tells the size of {name}, so the caller gives it."
                yield f'# {_key(name)} = {{ shape = "..." }}'
            elif not storage.stride:
                yield f"{_key(name)} = {{}}{_GUESS}"
            else:
                shape = self._shape(storage.shape)
                yield f"{_key(name)} = {{ shape = {_quoted(shape)} }}{_GUESS}"
        for name, texture in self._entry.textures.items():
            if texture.access == "write":
                rank, sides = int(texture.dimension[0]), self._sides()
                sides = sides if len(sides) == rank else ["256"] * rank
                sizes = ", ".join(
                    [*reversed(sides), str(FORMATS[texture.type].channels)]
                )
                yield f"{_key(name)} = {{ shape = {_quoted(f'({sizes})')} }}{_GUESS}"

    def _samplers(self) -> Iterator[str]:
        for name in self._entry.samplers:
            yield f'{_key(name)} = {{ filter = "linear" }}{_GUESS}'

    def _shape(self, item: tuple[int, ...]) -> str:
        """Return the shape of a tensor that has an `item` for each of the model's."""
        if self._model and not self._image:
            model = self._entry.buffers[self._model].storage
            if model.shape == item and not model.header:
                return f"{self._model}.shape"
        sizes = [*reversed(self._sides()), *map(str, item)]
        return f"({', '.join(sizes)})" if len(sizes) > 1 else sizes[0]

    def _uniforms(self) -> Iterator[str]:
        sides = self._sides()
        names = _SIDES if len(sides) > 1 else [("n", "count")]
        derived = {n: s for words, s in zip(names, sides, strict=False) for n in words}
        for name, number in self._entry.numbers.items():
            type = fields.spell_type(self._shader.types, number.member.type)
            if name in derived and type in ("u32", "i32"):
                yield f"{name} = {_quoted(derived[name])}{_GUESS}"
            else:
                yield f"# {_key(name)} = {{ default = ... }}  # {type}"

    def _constants(self) -> Iterator[str]:
        for override in self._entry.overrides:
            type = self._shader.override_type(override)
            if override.value is None:
                value = "false" if type == "bool" else "1"
                yield f"{_key(override.name)} = {value}{_GUESS}"
            else:
                yield f"# {_key(override.name)} = ...  # {type}"
