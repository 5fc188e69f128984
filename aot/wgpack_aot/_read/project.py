"""Reading a project: the manifests at the top of manifests/, and what their steps call.

A step may call a stock kernel, or a manifest in a subfolder. Those are read only then.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from wgpack._spec.keys import STOCK_PREFIX

from .._support.errors import BuildError, suggest
from .._support.folders import list_files
from .declare import check_many
from .manifest import ModelReader, is_manifest, read_kernel
from .model import KernelDecl
from .sequence import Step
from .steps import check_cycles, check_outputs, check_step, mark_skippable, reached
from .templates import Templates, relative_name, stock_root


@dataclass(frozen=True)
class Project:
    kernels: dict[str, KernelDecl]
    templates: Templates
    warnings: list[str]
    is_stock: bool


@dataclass(frozen=True)
class _Source:
    """A manifest that has been found, and not yet read."""

    file: Path
    folder: Path  # the manifests/ that holds it
    prefix: str  # of a stock kernel's name in another project's bundle

    @property
    def name(self) -> str:
        return self.prefix + self.file.stem

    @property
    def path(self) -> str:
        """What a step's `call` says to reach it."""
        return self.file.relative_to(self.folder).with_suffix("").as_posix()

    @property
    def in_subfolder(self) -> bool:
        return self.file.parent != self.folder


class _Manifests:
    """Every manifest under a project."""

    def __init__(self, root: Path, prefix: str) -> None:
        self.listing = list_files(root / "manifests")
        folder = self.listing.folder
        files = (folder / name for name in self.listing.files if is_manifest(name))
        self.by_path: dict[str, _Source] = {}
        self.warnings: list[str] = []
        for file in sorted(files, key=lambda file: (file.stem, file.as_posix())):
            # Editors and archivers leave hidden files such as ._scale.toml.
            if file.name.startswith("."):
                continue
            source = _Source(file, folder, prefix)
            if twin := self.by_path.get(source.path):
                self.warnings.append(
                    f"{twin.file} is ignored, since {file} is the kernel "
                    f"{file.stem} too; remove or rename one"
                )
            self.by_path[source.path] = source


def find_templates(root: Path) -> Templates:
    return Templates(root / "templates", stock_root() / "templates")


def source_folders(root: Path) -> list[Path]:
    """Return the folders that hold everything a build of this project may read."""
    bases = dict.fromkeys([_real(root), stock_root()])
    return [base / name for base in bases for name in ("manifests", "templates")]


class Catalog:
    """A project's kernels. A trace may call for more, until `project` is taken."""

    def __init__(
        self,
        root: Path,
        read_model: ModelReader | None = None,
        lone: KernelDecl | None = None,
    ) -> None:
        """`lone` is the whole project, where `root` is a model and not a folder."""
        self.root, self.templates = root, find_templates(root)
        self._read_model = read_model
        self._own = own = _Manifests(root, "")
        self._sources = {s.name: s for s in own.by_path.values() if not s.in_subfolder}
        if not self._sources and not lone:
            if obstacle := own.listing.obstacle("*.toml"):
                raise BuildError(obstacle)
            raise BuildError(
                f"{root} is not a wgpack project: it has no manifests/*.toml"
                if os.path.isdir(root)
                else f"{root} is not a folder"
            )
        in_place = _real(root) == stock_root()
        self._stock = own if in_place else _Manifests(stock_root(), STOCK_PREFIX)
        self.kernels: dict[str, KernelDecl] = {lone.name: lone} if lone else {}
        self._top = [*self._sources, *self.kernels]
        self._read(list(self._sources.values()))

    def names(self) -> list[str]:
        """Return what a trace can call without a path."""
        paths = {**self._stock.by_path, **self._own.by_path}
        return sorted(path for path, s in paths.items() if not s.in_subfolder)

    def find(self, call: str) -> KernelDecl | None:
        """Return the kernel that a step's `call` would reach, if there is one."""
        path = relative_name(call.removeprefix(STOCK_PREFIX)) or ""
        if path in self._own.by_path and not call.startswith(STOCK_PREFIX):
            return self._kernel(self._own.by_path[path])
        source = self._stock.by_path.get(path)
        kernel = self._kernel(source) if source and not source.in_subfolder else None
        return None if kernel is None or kernel.private else kernel

    def stock(self, path: str) -> KernelDecl:
        """Return a stock kernel, even a private one such as "steps/sum_parts"."""
        return self._kernel(self._stock.by_path[path])

    def _kernel(self, source: _Source) -> KernelDecl:
        if clash := _namesakes(source, self._sources.setdefault(source.name, source)):
            raise BuildError(clash)
        if source.name not in self.kernels:
            self._read([source])
        return self.kernels[source.name]

    def _read(self, wanted: list[_Source]) -> None:
        own, stock = self._own, self._stock
        problems: list[str] = []
        for source in wanted:  # grows as steps call for more kernels
            try:
                name, file = source.name, source.file
                listing = (stock if source.prefix else own).listing
                kernel = read_kernel(
                    name, file, listing, self.templates, self._read_model
                )
                self.kernels[name] = kernel
                for step in (step for p in kernel.programs for step in p.steps):
                    callee = _callee(step, stock if source.prefix else own, stock)
                    known = self._sources.setdefault(callee.name, callee)
                    if clash := _namesakes(callee, known):
                        call = step.node if step.is_implied else step.node.need("call")
                        raise call.error(clash)
                    step.call = callee.name
                    if callee not in wanted and callee.name not in self.kernels:
                        wanted.append(callee)
            except BuildError as error:
                problems.append(str(error))
        if problems:
            raise BuildError("\n".join(dict.fromkeys(problems)))

    def project(self) -> Project:
        """Check the kernels, less those that a trace looked at and does not call."""
        kernels = {n: self.kernels[n] for n in reached(self._top, self.kernels)}
        check_cycles(kernels)
        for kernel in (kernel for kernel in kernels.values() if not kernel.trace):
            for program in kernel.programs:
                for step in program.steps:
                    if why := kernels[step.call].refuse_as_step():
                        raise step.node.error(why)
                    check_step(step, kernel, program, kernels[step.call])
            check_outputs(kernel)
            if kernel.public:  # A step gives no further inputs.
                check_many(kernel, kernels)
        mark_skippable(kernels)
        # By content, since a copy in another folder must bake to the same bytes.
        is_stock = self._own.by_path.keys() == self._stock.by_path.keys()
        warnings = self._own.warnings + self.templates.warnings()
        return Project(
            dict(sorted(kernels.items())), self.templates, warnings, is_stock
        )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a circle of links.


def _callee(step: Step, own: _Manifests, stock: _Manifests) -> _Source:
    """Find what a step calls: among its caller's manifests, or else the stock ones."""
    if step.is_implied:
        return stock.by_path[step.call]
    call = step.node.need("call")
    path = relative_name(step.call.removeprefix(STOCK_PREFIX))
    if path is None:
        raise call.error(f"{step.call!r} is not a path under manifests/")
    near = own.by_path
    if step.call.startswith(STOCK_PREFIX) and own is not stock:
        near = {}
    elif obstacle := own.listing.obstacle(path):
        raise call.error(obstacle)
    if path in near:
        return near[path]
    public = {name: s for name, s in stock.by_path.items() if not s.in_subfolder}
    if path in public:
        return public[path]
    for source in near.values():
        if source.file.stem == path:
            raise call.error(f"{path} is in a subfolder, so call it as {source.path!r}")
    # Any release may change the stock library's steps, so projects are kept off them.
    if path in stock.by_path or f"steps/{path}" in stock.by_path:
        raise call.error(f"the stock kernel {path} is private")
    hint = suggest(path, {*near, *public})
    raise call.error(f"there is no kernel {step.call!r}{hint}")


def _namesakes(source: _Source, known: _Source) -> str | None:
    if source == known:
        return None
    return (
        f"{source.file} and {known.file} would both be the kernel {source.name}; "
        "rename one"
    )
