"""The passes over a graph, in the order that they run between tracing and lowering."""

from collections.abc import Callable

from ..._read.project import Catalog
from ..fusion.fuse import fuse
from ..model import Graph
from .appending import append_in_attention
from .dead import drop_dead
from .fold import fold_constants
from .head_norms import join_head_norms
from .joining import join_products
from .layouts import lay_out_attention
from .merging import merge_shares_in_products
from .normed import norm_into_products
from .packing import pack_results
from .pairing import pair_columns
from .picking import pick_rows_first
from .sharing import share_weights
from .shrinking import shrink_weights
from .splitting import split_weights
from .winograd import transform_weights

# A pass changes the graph in place. It finds stock kernels in the catalog, and may also
# call kernels of its own making: lowering adds whatever is called to the project.
Pass = Callable[[Graph, Catalog], None]

# A kernel that is inlined is copied as these leave it.
FIRST_PASSES: list[Pass] = [drop_dead, fold_constants, drop_dead]
FIRST_PASSES += [share_weights, drop_dead]
PASSES: list[Pass] = [
    pick_rows_first,
    drop_dead,
    join_products,
    drop_dead,
    pair_columns,
    drop_dead,
    join_head_norms,
    drop_dead,
    pack_results,
    lay_out_attention,
    drop_dead,
    append_in_attention,
    drop_dead,
    split_weights,
    shrink_weights,
    drop_dead,
    transform_weights,
    drop_dead,
    norm_into_products,
    drop_dead,
    merge_shares_in_products,
    fuse,
]
