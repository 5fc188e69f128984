from typing import Any

import wgpack
from wgpack import Tensor


def conjugate_gradients(
    ops: Any, a: Tensor, b: Tensor, *, rtol: float, most: int
) -> dict[str, Tensor]:
    def dot(u: Tensor, v: Tensor) -> Any:
        return ops.sum(u * v, axis=0)

    def turn(
        i: int, x: Tensor, r: Tensor, p: Tensor, rr: Tensor, turns: Tensor
    ) -> tuple[Tensor, ...]:
        ap = a @ p
        alpha = rr / dot(p, ap)
        r = r - alpha * ap
        new_rr = dot(r, r)
        return x + alpha * p, r, r + new_rr / rr * p, new_rr, turns + 1

    bb = dot(b, b)
    enough = bb * (rtol * rtol)
    start = b * 0, b, b, bb, bb * 0
    x, *_, turns = wgpack.loop(
        most, turn, *start, until=lambda x, r, p, rr, turns: rr <= enough
    )
    return {"x": x, "turns": turns}
