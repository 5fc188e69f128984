"""Restating what a backend raised as our own errors.

Both backends raise one class for most causes, so only their text tells the causes
apart. No other module reads it.
"""

from .._errors import Error

# A destroyed wgpu device has stopped or dropped its poller, and says only that.
_SIGNS_OF_LOSS = ("lost", "get_token", "pollthread")


def device_error(doing: str, error: Exception) -> Error:
    if _is_loss(error):
        return Error(f"the device was lost or destroyed (noticed while {doing})")
    detail = " ".join(str(error).split()) or type(error).__name__
    return Error(f"the device failed while {doing}: {detail}")


class Doing:
    """Restates whatever its block raises, as in `with Doing("reading"):`."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, Exception):
            raise device_error(self._what, error) from error


def host_resource_error(error: Exception, what: str, kind: str) -> Error:
    if "destroyed" in str(error).lower() and not _is_loss(error):
        return Error(f"{what} has been destroyed")
    return device_error(f"checking a host's {kind}", error)


def _is_loss(error: Exception) -> bool:
    return any(sign in str(error).lower() for sign in _SIGNS_OF_LOSS)
