"""The array layer: each operation on arrays, written once for every front end.

An operation is a function `(g, *arrays, ...)`, where `g` is an `ArrayBuilder`. It calls
stock kernels through the tracer and returns a new array: none is ever changed. Meanings
are NumPy's unless a docstring says otherwise. Operands have one type, but for masks,
indices and exponents, and axes are counted from 0.

A transpose, a broadcast and most reshapes only change how an array sees its tensor
(`layout`). Other moves are plain calls (`moves`), which fusion turns into index maps.
So an operation is best spelled by moves and arithmetic, with no care for copies.
"""
