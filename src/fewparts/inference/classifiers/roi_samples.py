"""Apply an `RoiSampler` to ROIs or to whole crops, and allocate the sample rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from fewparts.inference.classifiers.base import RoiSampler
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel
from fewparts.kernels.scratch import get_scratch_buffer
from fewparts.kernels.workspace import get_workspace_offset, reset_workspace, run_with_workspace
from fewparts.ops.pyramid import ImageBuffer, Pyramid, build_pyramid_in_workspace
from fewparts.ops.sampling import allocate_box_roi, boxes_to_rois


def make_full_image_roi(pyramid: Pyramid, context_scale: float = 1.0) -> Array:
    """Return the ROI of the whole image, enlarged by `context_scale`, as a matrix of one row."""
    return boxes_to_rois(np.array([[0, 0, pyramid.width, pyramid.height]]), context_scale)


def sample_rois_to_scratch(sampler: RoiSampler, pyramid: Pyramid, rois: Array) -> Array:
    """Return a flat scratch buffer that starts with the contiguous sample rows of `rois`.

    The buffer is valid until this thread next calls a function of this module.
    """
    samples = get_scratch_buffer("samples", len(rois) * sampler.row_size, np.uint8)
    run_with_workspace(sampler.sample_rois, pyramid, rois, samples, sampler.row_size)
    return samples


def extract_roi_samples(sampler: RoiSampler, pyramid: Pyramid, rois: Array) -> Array:
    """Return the sample rows of `rois` as a new uint8 array of shape (n, sampler.row_size)."""
    samples = sample_rois_to_scratch(sampler, pyramid, rois)[: len(rois) * sampler.row_size]
    return samples.reshape(len(rois), sampler.row_size).copy()


def extract_full_image_samples(sampler: RoiSampler, crops: Iterable[Pyramid]) -> Array:
    """Return the sample rows of whole `crops` as a new uint8 array, (n, sampler.row_size)."""
    return np.array(
        [extract_roi_samples(sampler, crop, make_full_image_roi(crop))[0] for crop in crops]
    )


@jit_kernel
def sample_crop(
    sampler: RoiSampler,
    crop: ImageBuffer,
    plane_count: int,
    context_scale: float,
    out: Array,
    workspace: Array,
) -> None:
    """Build the pyramid of `crop` and write the sample row of the whole crop to `out`."""
    saved_offset = get_workspace_offset(workspace)
    pyramid = build_pyramid_in_workspace(crop, plane_count, workspace)
    roi = allocate_box_roi((0, 0, crop.width, crop.height), context_scale, workspace)
    sampler.sample_rois(pyramid, roi, out, sampler.row_size, workspace)
    reset_workspace(workspace, saved_offset)


def sample_crops_to_scratch(
    sampler: RoiSampler, crops: Sequence[Array], plane_count: int, context_scale: float = 1.0
) -> Array:
    """Return a scratch buffer as `sample_rois_to_scratch` does, for whole uint8 images.

    A `context_scale` above 1 samples beyond the crop, where its edge pixels repeat.
    """
    samples = get_scratch_buffer("samples", len(crops) * sampler.row_size, np.uint8)
    for index, crop in enumerate(crops):
        row = samples[index * sampler.row_size :]
        image = ImageBuffer.from_array(crop)
        run_with_workspace(sample_crop, sampler, image, plane_count, context_scale, row)
    return samples
