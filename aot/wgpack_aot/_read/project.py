"""Reading a project: the manifests at the top of manifests/, and what their steps call.

A step may call a stock kernel, or a manifest in a subfolder. Those are read only then.
"""

from dataclasses import dataclass
from pathlib import Path

from wgpack._spec.keys import STOCK_PREFIX

from .._support.errors import BuildError, suggest
from .manifest import read_kernel
from .model import KernelDecl, Step
from .steps import check_cycles, check_outputs, check_step
from .templates import Templates, relative_name, stock_root


@dataclass(frozen=True)
class Project:
    kernels: dict[str, KernelDecl]
    templates: Templates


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


def find_templates(root: Path) -> Templates:
    return Templates(root / "templates", stock_root() / "templates")


def source_folders(root: Path) -> list[Path]:
    """Return the folders that hold everything a build of this project may read."""
    bases = dict.fromkeys([root.resolve(), stock_root()])
    return [base / name for base in bases for name in ("manifests", "templates")]


def read_project(root: Path) -> Project:
    own = _manifests(root, "")
    sources = {s.name: s for s in own.values() if not s.in_subfolder}
    if not sources:
        raise BuildError(
            f"{root} is not a wgpack project: it has no manifests/*.toml"
            if root.is_dir()
            else f"{root} is not a folder"
        )
    is_stock = root.resolve() == stock_root()
    stock = own if is_stock else _manifests(stock_root(), STOCK_PREFIX)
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
    return Project(dict(sorted(kernels.items())), templates)


def _manifests(root: Path, prefix: str) -> dict[str, _Source]:
    """Return every manifest under a project, by its path."""
    folder = root / "manifests"
    files = sorted(folder.rglob("*.[Tt][Oo][Mm][Ll]"), key=lambda f: (f.stem, f))
    # Editors and archivers leave hidden files such as ._scale.toml.
    found = (_Source(f, folder, prefix) for f in files if not f.name.startswith("."))
    return {source.path: source for source in found}


def _callee(step: Step, own: dict[str, _Source], stock: dict[str, _Source]) -> _Source:
    """Find what a step calls: among its caller's manifests, or else the stock ones."""
    call = step.node.need("call")
    path = relative_name(step.call.removeprefix(STOCK_PREFIX))
    if path is None:
        raise call.error(f"{step.call!r} is not a path under manifests/")
    if step.call.startswith(STOCK_PREFIX) and own is not stock:
        own = {}
    if path in own:
        return own[path]
    public = {name: s for name, s in stock.items() if not s.in_subfolder}
    if path in public:
        return public[path]
    for source in own.values():
        if source.file.stem == path:
            raise call.error(f"{path} is in a subfolder, so call it as {source.path!r}")
    # Any release may change the stock library's steps, so projects are kept off them.
    if path in stock or f"steps/{path}" in stock:
        raise call.error(f"the stock kernel {path} is private")
    hint = suggest(path, {*own, *public})
    raise call.error(f"there is no kernel {step.call!r}{hint}")


def _refuse_namesake(step: Step, callee: _Source, known: _Source) -> None:
    if callee != known:
        raise step.node.need("call").error(
            f"{callee.file} and {known.file} would both be the kernel {callee.name}; "
            "rename one"
        )
