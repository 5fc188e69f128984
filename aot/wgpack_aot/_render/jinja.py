"""Running jinja on a job, and noting each template that it reads for the cache."""

import functools
import traceback
from collections import Counter
from collections.abc import Iterator, MutableMapping
from types import CodeType
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.utils import missing

from .._expand.jobs import Fault, Job, Place, Rendered
from .._read.templates import STOCK, Templates
from .._support.cache import fingerprint
from .._support.errors import BuildError, suggest
from .._support.files import read_text
from .assemble import Refusal, assemble
from .faults import with_faults
from .plain import render_plain
from .prelude import Prelude, UniformHelper, ViewHelper

# The result, and the fingerprint of each template that went into it.
Outcome = tuple[Rendered | Fault, dict[str, str]]


def render_all(templates: Templates, jobs: list[Job]) -> list[Outcome]:
    """Render jobs that share a template. Executors run this, in any process."""
    renderer = Renderer(templates)
    outcomes: list[Outcome] = []
    for job in jobs:
        if "plain" in job:
            outcomes.append(_render_plain(templates, job))
            continue
        renderer.used, renderer.printings = {}, {}
        prelude = Prelude(job)
        result: Rendered | Fault
        try:
            text = renderer.get_template(job["template"]).render(prelude.context)
            printings = list(renderer.printings.values())
            result = with_faults(assemble(job, text, prelude.functions, printings))
        except Refusal as refusal:
            result = refusal.fault
        except BuildError:
            raise
        except RecursionError as error:
            # Too slow to repeat for every variant.
            raise BuildError(renderer.cycle(error, job["template"])) from None
        except Exception as error:  # A template can raise anything.
            result = renderer.explain(error, prelude.context)
        outcomes.append((result, renderer.used))
    return outcomes


def _render_plain(templates: Templates, job: Job) -> Outcome:
    name = job["template"]
    if (path := templates.find(name)) is None:
        raise BuildError(templates.missing(name))
    text = read_text(path)
    return render_plain(job, str(path), text), {name: fingerprint(text)}


def _printed(value: object) -> object:
    """Spell what `{{ }}` prints as WGSL would, or refuse it."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None:
        raise ValueError("this prints None, which is not WGSL")
    if callable(value) and not isinstance(value, jinja2.Undefined):
        name = getattr(value, "__name__", None) or getattr(value, "name", "a function")
        raise ValueError(f"this prints {name} without calling it")
    return value


def _is_none(value: object) -> bool:
    # Through bool(), so that an optional tensor raises its error here too.
    return not value if isinstance(value, ViewHelper) else value is None


class _Generator(CodeGenerator):
    """Compiles imports and includes so that each runs its file anew.

    Imports always see the context, so that macros can use axes and tensors.
    """

    def visit_Include(self, node: nodes.Include, frame: Frame) -> None:
        if node.with_context:
            super().visit_Include(node, frame)
            return
        # jinja's own code keeps such a file's text for later variants, which then do
        # not know what it came from. In a macro, it also prints a generator's address.
        self.start_write(frame, node)
        self.write("environment.include_alone(")
        self.visit(node.template, frame)
        self.write(f", {self.name!r}, {node.ignore_missing})")
        self.end_write(frame)

    def visit_Import(self, node: nodes.Import, frame: Frame) -> None:
        node.with_context = True
        super().visit_Import(node, frame)

    def visit_FromImport(self, node: nodes.FromImport, frame: Frame) -> None:
        node.with_context = True
        super().visit_FromImport(node, frame)


class _UnknownName(jinja2.UndefinedError):
    """A template used a variable that is not defined."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


class _Undefined(jinja2.StrictUndefined):
    """An undefined value whose error can suggest what was meant."""

    __slots__ = ()
    __index__ = jinja2.StrictUndefined._fail_with_undefined_error

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self._undefined_obj is missing and not self._undefined_hint:
            error: Any = functools.partial(_UnknownName, name=str(self._undefined_name))
            self._undefined_exception = error

    @property
    def _undefined_message(self) -> str:
        owner, name = self._undefined_obj, str(self._undefined_name)
        if isinstance(owner, ViewHelper | UniformHelper):
            known = [word for word in dir(owner) if not word.startswith("_")]
            hint = suggest(name, known) or f"; it has {', '.join(known)}"
            return f"{str(owner).removeprefix('uniforms.')} has no {name!r}{hint}"
        return super()._undefined_message


class _Loader(jinja2.BaseLoader):
    """Loads through `Templates`, and compiles each text once in a process."""

    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        assert isinstance(environment, Renderer)
        path = environment.templates.find(name)
        if path is None:
            raise jinja2.TemplateNotFound(name, environment.templates.missing(name))
        text = read_text(path)
        environment.fingerprints[name] = fingerprint(text)
        environment.files.add(str(path))
        kind: type = type(environment)
        code = _compile(kind, text, name, str(path))
        if isinstance(code, jinja2.TemplateSyntaxError):
            raise jinja2.TemplateSyntaxError(
                str(code.message), code.lineno, name, str(path)
            )
        template = jinja2.Template.from_code(environment, code, globals or {})
        render = template.root_render_func

        def render_and_note(context: Context) -> Iterator[str]:
            printed = "".join(render(context))
            environment.printings.setdefault(str(path), []).append(printed)
            yield printed

        template.root_render_func = render_and_note
        return template


@functools.lru_cache(maxsize=256)
def _compile(
    kind: type, text: str, name: str, file: str
) -> CodeType | jinja2.TemplateSyntaxError:
    environment: jinja2.Environment = kind(None)
    try:
        return environment.compile(text, name, file)
    except jinja2.TemplateSyntaxError as error:
        return error  # Returned to be cached, as every variant will meet it.


class Renderer(jinja2.Environment):
    code_generator_class = _Generator

    def __init__(self, templates: Templates) -> None:
        super().__init__(
            loader=_Loader(),
            undefined=_Undefined,
            finalize=_printed,
            extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"],
            keep_trailing_newline=True,
            auto_reload=False,
            cache_size=-1,
        )
        # The same inputs must give the same bundle.
        del self.filters["random"], self.globals["lipsum"]
        self.tests["none"] = _is_none
        self.templates = templates
        self.files: set[str] = set()
        self.fingerprints: dict[str, str] = {}
        self.used: dict[str, str] = {}
        # By file, what it printed each time that it was run.
        self.printings: dict[str, list[str]] = {}

    def join_path(self, template: str, parent: str) -> str:
        inside = parent.startswith(STOCK) and not template.startswith(STOCK)
        return STOCK + template if inside else template

    def include_alone(self, names: Any, parent: str, ignore_missing: bool) -> str:
        """Return the text of an include `without context`."""
        try:
            template = self.get_or_select_template(names, parent)
        except jinja2.TemplateNotFound:
            if ignore_missing:
                return ""
            raise
        return "".join(template.root_render_func(template.new_context()))

    def _load_template(
        self, name: str, globals: MutableMapping[str, Any] | None
    ) -> jinja2.Template:
        # A missing file counts too: `ignore missing` depends on its absence.
        self.used[name] = ""
        template = super()._load_template(name, globals)
        self.used[name] = self.fingerprints[name]
        return template

    def explain(self, error: Exception, context: dict[str, Any]) -> Fault:
        """Turn what a template raised into a fault at its file and line."""
        if isinstance(error, jinja2.TemplateSyntaxError):
            return Fault(str(error.message), ((str(error.filename), error.lineno),))
        message = str(error)
        if isinstance(error, _UnknownName):
            message += suggest(error.name, context)
        elif not isinstance(error, ValueError | jinja2.TemplateError):
            message = f"{type(error).__name__}: {error}"
        return Fault(message, tuple(dict.fromkeys(reversed(self._places(error)))))

    def cycle(self, error: RecursionError, template: str) -> str:
        counts = Counter(self._places(error))
        lines = [f"{file}:{line}" for (file, line), n in counts.items() if n > 2]
        if not lines:
            return f"{self.templates.find(template)}: is nested too deeply"
        cycle = " -> ".join([*lines, lines[0]])
        return f"{lines[0]}: templates include or call each other without end: {cycle}"

    def _places(self, error: Exception) -> list[Place]:
        return [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename in self.files
        ]
