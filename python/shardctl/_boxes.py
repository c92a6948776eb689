"""Boxes that follow their picture through its crops, flips and warps."""

import sys
from typing import Any

import numpy as np


def move_boxes(boxes: Any, matrix: Any, size: int | tuple[int, int] | None = None) -> Any:
    """Takes boxes from the original picture to the loader's, where each is the smallest that holds its four corners.

    Example:
        boxes = shardctl.move_boxes(batch["boxes.npy"], batch["image.matrix"], batch["image"].shape[-2:])

    Args:
        boxes: A tensor, an array or a list of shape [..., boxes, 4]: left, top, right and bottom, in pixels.
        matrix: A batch's "image.matrix", which geometry=True adds, or one sample's row of it.
        size: The height and width to cut the boxes to. One that lies outside then has no area.

    Returns:
        Boxes of float32, as a tensor or an array like matrix and on its device. Those of a list of views have its axis.
    """
    is_torch = hasattr(matrix, "new_tensor")
    if not is_torch:
        boxes, matrix = np.asarray(boxes, np.float32), np.asarray(matrix, np.float32)
    else:
        boxes = boxes.to(matrix) if hasattr(boxes, "to") else matrix.new_tensor(np.asarray(boxes))
    if boxes.shape[-1:] == (0,):  # an empty list
        boxes = boxes.reshape(*boxes.shape, 4)
    if boxes.ndim < 2 or boxes.shape[-1] != 4 or matrix.shape[-2:] != (2, 3):
        raise ValueError(
            f"boxes must have the shape [..., boxes, 4] and matrix [..., 2, 3], and they have {list(boxes.shape)} "
            f"and {list(matrix.shape)}"
        )
    # Each term is least at one end of the box and greatest at the other. A matrix product would be simpler, but
    # autocast would round it to 16 bits.
    factors, shift = matrix[..., None, :, :2], matrix[..., None, :, 2]
    of_start, of_end = factors * boxes[..., None, :2], factors * boxes[..., None, 2:]
    library = sys.modules["torch"] if is_torch else np
    ends = [pick(of_start, of_end).sum(-1) + shift for pick in (library.minimum, library.maximum)]
    moved = library.concatenate(ends, -1)
    if size is not None:
        height, width = (size, size) if isinstance(size, int) else size
        moved[..., 0::2], moved[..., 1::2] = moved[..., 0::2].clip(0, width), moved[..., 1::2].clip(0, height)
    return moved
