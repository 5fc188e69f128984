"""The sizes behind the headline figures. Never tune or mend a kernel on them.

Once one has been used for that, replace it.
"""

from typing import Any

# The sizes of Llama 3.2 1B.
MODEL: dict[str, Any] = {
    "layers": 16,
    "hidden": 2048,
    "feed_forward": 8192,
    "heads": 32,
    "kv_heads": 8,
    "head_size": 64,
    "vocabulary": 128256,
    "rope_theta": 5e5,
}
# (K, N) of quantized weights, and the rows that multiply them besides a single one.
WEIGHTS = [(2560, 9728), (5376, 2304), (3584, 4608)]
ROWS = [72, 333, 1500]
# (M, K, N) of dense products.
PRODUCTS = [(1500, 1280, 5120), (729, 4304, 1152), (3000, 2816, 3328)]
# (tokens, heads, key heads, head size) of causal attention.
ATTENTION = [(700, 28, 4, 128), (1500, 20, 20, 64), (3000, 16, 8, 96)]
