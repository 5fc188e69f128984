"""Reading a project: its manifests, and the stock kernels that its steps call."""

from dataclasses import dataclass
from pathlib import Path

from wgpack._spec.keys import STOCK_PREFIX

from .._support.errors import BuildError, suggest
from .manifest import read_kernel
from .model import Kernel, Step
from .steps import check_cycles, check_outputs, check_step
from .templates import Templates, stock_root


@dataclass(frozen=True)
class Project:
    kernels: dict[str, Kernel]
    templates: Templates


def find_templates(root: Path) -> Templates:
    return Templates(root / "templates", stock_root() / "templates")


def source_folders(root: Path) -> list[Path]:
    """Return the folders that hold everything a build of this project may read."""
    bases = dict.fromkeys([root.resolve(), stock_root()])
    return [base / name for base in bases for name in ("manifests", "templates")]


def read_project(root: Path) -> Project:
    own = _manifests(root)
    if not own:
        raise BuildError(
            f"{root} is not a wgpack project: it has no manifests/*.toml"
            if root.is_dir()
            else f"{root} is not a folder"
        )
    stock, templates = stock_root(), find_templates(root)
    files = own | {STOCK_PREFIX + n: file for n, file in _manifests(stock).items()}
    kernels: dict[str, Kernel] = {}
    problems: list[str] = []
    wanted = list(own)
    for name in wanted:  # grows as steps call for stock kernels
        try:
            kernel = kernels[name] = read_kernel(name, files[name], templates)
            for program in kernel.programs:
                for step in program.steps:
                    step.call = _callee(step, name, files)
                    if root.resolve() == stock:
                        step.call = step.call.removeprefix(STOCK_PREFIX)
                    if step.call not in wanted:
                        wanted.append(step.call)
        except BuildError as error:
            problems.append(str(error))
    if problems:
        raise BuildError("\n".join(dict.fromkeys(problems)))
    check_cycles(kernels)
    for kernel in kernels.values():
        for program in kernel.programs:
            for step in program.steps:
                _refuse_private(step, kernel, kernels[step.call])
                check_step(step, kernel, program, kernels[step.call])
        check_outputs(kernel)
    return Project(dict(sorted(kernels.items())), templates)


def _refuse_private(step: Step, caller: Kernel, callee: Kernel) -> None:
    """Keep projects off the stock library's steps, which any release may change."""
    ours, theirs = (k.name.startswith(STOCK_PREFIX) for k in (caller, callee))
    if callee.private and theirs and not ours:
        name = callee.name.removeprefix(STOCK_PREFIX)
        raise step.node.need("call").error(f"the stock kernel {name} is private")


def _manifests(root: Path) -> dict[str, Path]:
    # Editors and archivers leave hidden files such as ._scale.toml.
    files = (root / "manifests").glob("*.[Tt][Oo][Mm][Ll]")
    return dict(sorted((f.stem, f) for f in files if not f.name.startswith(".")))


def _callee(step: Step, caller: str, files: dict[str, Path]) -> str:
    options = [STOCK_PREFIX + step.call.removeprefix(STOCK_PREFIX)]
    if not caller.startswith(STOCK_PREFIX):
        options.insert(0, step.call)
    for name in options:
        if name in files:
            return name
    known = {name.removeprefix(STOCK_PREFIX) for name in files}
    hint = suggest(step.call.removeprefix(STOCK_PREFIX), known)
    raise step.node.need("call").error(f"there is no kernel {step.call!r}{hint}")
