"""Captures: sequences of calls that are recorded once and replayed."""

from __future__ import annotations

from typing import Any

from .._errors import Error
from .._replay.captures import Replay, StepTime
from .._replay.engine import Engine
from .._replay.recorder import Recorder

# The states before a capture can be replayed, each as its wording.
_NEW = "has not been recorded: use `with gpu.capture() as step:`"
_RECORDING = "is still recording"
_FAILED = "failed while it was recorded"


class Capture:
    """Records the calls made in its `with` block. Make one with `Runtime.capture`."""

    __module__ = "wgpack"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._state: str | Replay = _NEW

    def __enter__(self) -> Capture:
        self._engine.enter_outside_capture("start a capture")
        if self._state != _NEW:
            raise Error("a capture is recorded only once")
        self._recorder = Recorder(self._engine.core.pool)
        self._recorder.install()
        self._state = _RECORDING
        # With no call after this, Ctrl-C cannot leave a capture open for good.
        self._recorder.is_open = True
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        recorder = self._recorder
        recorder.is_open, self._state = False, _FAILED
        del self._recorder
        if kind is None:
            self._state = Replay(self._engine.core, self._engine.binder, recorder)

    def replay(self) -> None:
        """Submit the recorded calls, after all earlier work. This does not wait."""
        self._finished("replay").replay()

    def encode(self, encoder: Any) -> None:
        """Add the recorded calls to the host's `GPUCommandEncoder`.

        Earlier calls are submitted first. The encoder's work sees scalars as they are
        now, and tensors as they are when the host submits it.
        """
        finished, demand = self._finished("encode"), "encode needs a GPUCommandEncoder"
        self._engine.require_own(encoder, "begin_compute_pass", "encoder", demand)
        finished.encode(encoder)

    def profile(self) -> list[StepTime]:
        """Replay once, and return the GPU time of each dispatch."""
        return self._finished("profile").profile()

    def _finished(self, action: str) -> Replay:
        self._engine.enter_outside_capture(action)
        if isinstance(self._state, str):
            raise Error(f"cannot {action} a capture that {self._state}")
        return self._state
