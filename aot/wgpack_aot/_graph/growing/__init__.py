"""A free size whose true value is a count on the GPU, as the length of a cache is.

The graph is traced as if the cache were full, so every tensor has room for any length,
and no shape changes as the count does. Along an axis that rests on the count, only the
first so many elements are *live*, and the rest may hold anything.

Most calls do not mind that. `rules` rewrites those that do: one that takes the size as
a number gets it from the GPU, and one that reads across such an axis skips the rest.
"""
