"""From a call to its plan: the shaders, uniforms and grids. Needs no device."""
