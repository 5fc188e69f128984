"""Reading WGSL: its tokens, its module-scope declarations, constants and types.

Nothing here knows of templates or manifests, and nothing validates: that is for naga
and Tint. A position is an offset into the text, and `tokens.locate` gives its line.
"""
