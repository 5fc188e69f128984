"""The exceptions that wgpack raises."""

from typing import Any

# `wgpack doctor` gives this advice too.
NO_ADAPTER_HINT = (
    "install your GPU's driver, or a software one "
    "(on Debian and Ubuntu: apt-get install mesa-vulkan-drivers)"
)


class Error(Exception):
    """The base of every error that wgpack raises."""

    __module__ = "wgpack"


class BundleError(Error):
    """A bundle is missing, damaged, too new or not a bundle."""

    __module__ = "wgpack"


class MissingVariantError(Error):
    """No baked variant fits both the call and the device."""

    __module__ = "wgpack"
    # The rejections behind the message, where selection raised this.
    _miss: Any = None
