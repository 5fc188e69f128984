"""A program's steps and loops once they are read, and their records."""

from __future__ import annotations

from dataclasses import dataclass, field

from wgpack._spec import records
from wgpack._spec.records import Expr

from .arguments import TensorDecl
from .names import Formula, Names
from .toml import Node


@dataclass
class Step:
    call: str
    args: dict[str, Formula]
    when: Expr
    node: Node
    loop: Loop | None = None  # The innermost that it is in.
    # Set for a private stock kernel that a loop's `until` needs. The runtime calls it.
    is_implied: bool = False
    lines: tuple[str, ...] = ()  # The lines of a traced function that it came from.
    why: tuple[str, ...] = ()  # Why fusion stored its results.

    @property
    def runs(self) -> Expr:
        """Its `when`, and those of the loops around it."""
        test = self.when
        for loop in self.loop.nest if self.loop else ():
            test = ["and", loop.when, test]
        return test

    def record(self) -> records.StepRecord:
        args = {name: arg.expr for name, arg in self.args.items()}
        record = records.StepRecord(call=self.call, args=args, when=self.when)
        if self.lines:
            record["lines"] = list(self.lines)
        if self.why:
            record["why"] = list(self.why)
        return record


@dataclass
class State:
    """A tensor that each turn of a loop reads as `now`, and writes as `next`."""

    now: TensorDecl
    next: TensorDecl
    first: Formula
    last: Formula

    def record(self) -> records.StateRecord:
        return {
            "name": self.now.name,
            "next": self.next.name,
            "first": self.first.expr,
            "last": self.last.expr,
            "start": "overwritten" if self.next.start == "overwritten" else "cleared",
        }


@dataclass(eq=False)
class Loop:
    outer: Loop | None
    node: Node
    names: Names
    repeat: Expr
    when: Expr
    turn: str | None
    state: list[State]
    lets: dict[str, Expr] = field(default_factory=dict)
    checks: list[records.Check] = field(default_factory=list)
    scratch: list[TensorDecl] = field(default_factory=list)
    until: tuple[Expr, Step, Step] | None = None  # The mask, the gate and the move.
    # How many of the entries after it in the program's sequence are its own.
    test: int = 0
    steps: int = 0

    @property
    def nest(self) -> list[Loop]:
        """This loop and those around it."""
        return [self, *(self.outer.nest if self.outer else ())]

    @property
    def tensors(self) -> list[TensorDecl]:
        return [t for s in self.state for t in (s.now, s.next)] + self.scratch

    def record(self) -> records.LoopRecord:
        until: records.Until | None = None
        if self.until:
            mask, gate, move = self.until
            until = {"mask": mask, "gate": gate.call, "move": move.call}
        return {
            "repeat": self.repeat,
            "when": self.when,
            "turn": self.turn,
            "state": [state.record() for state in self.state],
            "let": self.lets,
            "checks": self.checks,
            "scratch": [tensor.output_record() for tensor in self.scratch],
            "until": until,
            "test": self.test,
            "steps": self.steps,
        }
