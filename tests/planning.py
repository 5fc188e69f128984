"""Planning calls for a device's facts, with no adapter."""

from wgpack._select.planner import Selector
from wgpack._select.rules import Rules


def selector_for(bundle, device):
    return Selector(Rules(bundle, device))
