"""NumPy's functions, for arrays that are not known. Importing one registers it."""

from . import (  # noqa: F401
    counts,
    creation,
    differences,
    elementwise,
    fourier,
    indexing,
    joins,
    masks,
    methods,
    ndimage,
    numbers,
    orders,
    products,
    reductions,
    signal,
    ufuncs,
    views,
)
