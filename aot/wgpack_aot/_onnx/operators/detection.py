"""What object detectors do with boxes."""

from typing import Any, Literal

from ..._array import reading
from ..._array.layout import reshaped
from ..._array.moves import FAR, joined
from ..._array.orders import channels_last
from ..._array.places import checked
from ..builder import Builder
from ..registry import operator
from ..values import INT64, GpuValue, ModelValue, form


@operator("NonMaxSuppression", folds=False)
def non_max_suppression(
    g: Builder,
    boxes: ModelValue,
    scores: ModelValue,
    max_output_boxes_per_class: ModelValue | None = None,
    iou_threshold: ModelValue | None = None,
    score_threshold: ModelValue | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> ModelValue:
    def number(x: ModelValue) -> Any:
        known = g.as_number(x)
        return g.tensor(reshaped(g, x, (1,)), type="f32") if known is None else known

    (most,) = max_output_boxes_per_class.items() if max_output_boxes_per_class else (0,)
    most = min(most, FAR) if isinstance(most, int) else most
    picks, _ = g.ops["steps/suppress"](
        g.tensor(boxes, type="f32"),
        g.tensor(scores, type="f32"),
        number(iou_threshold) if iou_threshold else 0.0,
        score_threshold and number(score_threshold),
        most=form("min", form("max", most, 0), scores.shape[-1]),
        centered=bool(center_point_box),
    )
    images, classes, _ = reading.nonzero(g, slots := GpuValue(picks, INT64))
    found = reading.selected(g, GpuValue(picks - 1, INT64), slots)
    columns = [reshaped(g, x, (*x.shape, 1)) for x in (images, classes, found)]
    return joined(g, columns, 1)


@operator("RoiAlign", folds=False)
def roi_align(
    g: Builder,
    x: ModelValue,
    rois: ModelValue,
    batch_indices: ModelValue,
    *,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> ModelValue:
    g.require(x.rank == 4, "it needs images, but is given the shape ", x.shape)
    made = g.ops["steps/roi_align"](
        g.tensor(x, channels_last(4), "f32"),
        g.tensor(rois, type="f32"),
        g.tensor(checked(g, batch_indices, x.shape[0])),
        sizes=(output_height, output_width),
        greatest=mode == "max",
        half_pixel=coordinate_transformation_mode == "half_pixel",
        samples=max(sampling_ratio, 0),
        scale=spatial_scale,
    )
    return GpuValue(made, x.dtype, channels_last(4))
