"""Planning calls for a device's facts, with no adapter."""

from wgpack._select.candidates import Rules
from wgpack._select.choose import Selector
from wgpack._select.join import Context
from wgpack._select.recipes import Recipes


def selector_for(bundle, device):
    return Selector(Context(Rules(Recipes(bundle, device))))
