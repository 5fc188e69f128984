"""Reading a project: the manifests at the top of manifests/, and what their steps call.

A step may call a stock kernel, or a manifest in a subfolder. Those are read only then.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from wgpack._spec.keys import STOCK_PREFIX

from .._support.errors import BuildError, suggest
from .._support.folders import list_files
from .manifest import is_manifest, read_kernel
from .model import KernelDecl, Step
from .steps import check_cycles, check_outputs, check_step, mark_skippable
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


def read_project(root: Path) -> Project:
    own = _Manifests(root, "")
    sources = {s.name: s for s in own.by_path.values() if not s.in_subfolder}
    if not sources:
        if obstacle := own.listing.obstacle("*.toml"):
            raise BuildError(obstacle)
        raise BuildError(
            f"{root} is not a wgpack project: it has no manifests/*.toml"
            if os.path.isdir(root)
            else f"{root} is not a folder"
        )
    in_place = _real(root) == stock_root()
    stock = own if in_place else _Manifests(stock_root(), STOCK_PREFIX)
    # By content, since a copy in another folder must bake to the same bytes.
    is_stock = own.by_path.keys() == stock.by_path.keys()
    templates = find_templates(root)
    kernels: dict[str, KernelDecl] = {}
    problems: list[str] = []
    wanted = list(sources.values())
    for source in wanted:  # grows as steps call for more kernels
        try:
            kernel = read_kernel(source.name, source.file, source.folder, templates)
            kernels[source.name] = kernel
            for step in (step for p in kernel.programs for step in p.steps):
                callee = _callee(step, stock if source.prefix else own, stock)
                _refuse_namesake(step, callee, sources.setdefault(callee.name, callee))
                step.call = callee.name
                if callee not in wanted:
                    wanted.append(callee)
        except BuildError as error:
            problems.append(str(error))
    if problems:
        raise BuildError("\n".join(dict.fromkeys(problems)))
    check_cycles(kernels)
    for kernel in kernels.values():
        for program in kernel.programs:
            for step in program.steps:
                check_step(step, kernel, program, kernels[step.call])
        check_outputs(kernel)
    mark_skippable(kernels)
    warnings = own.warnings + templates.warnings()
    return Project(dict(sorted(kernels.items())), templates, warnings, is_stock)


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


def _refuse_namesake(step: Step, callee: _Source, known: _Source) -> None:
    if callee != known:
        raise (step.node if step.is_implied else step.node.need("call")).error(
            f"{callee.file} and {known.file} would both be the kernel {callee.name}; "
            "rename one"
        )
