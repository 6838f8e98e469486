"""The proposal generator, which finds the boxes in a pyramid that may contain an object."""

from dataclasses import dataclass

import numpy as np

from fewparts.inference.proposals.channel_features import ChannelFeatures
from fewparts.inference.proposals.histogram_features import HistogramFeatures
from fewparts.inference.proposals.levels import MAX_TILE_SIZE, allocate_levels, select_levels
from fewparts.inference.proposals.window_detector import WindowDetector
from fewparts.inference.records import PROPOSAL_DTYPE
from fewparts.inference.trace import PipelineStage, Trace
from fewparts.kernels.arrays import Array
from fewparts.kernels.decorators import jit_kernel, jitable
from fewparts.kernels.math import exp
from fewparts.kernels.packed_struct import PackedStruct
from fewparts.kernels.workspace import (
    allocate_array,
    get_workspace_offset,
    reset_workspace,
    run_with_workspace,
)
from fewparts.ops.boxes import clip_box
from fewparts.ops.nms import apply_nms_with_voting
from fewparts.ops.parallel import ParallelMap
from fewparts.ops.pyramid import Pyramid
from fewparts.ops.sorting import argsort_descending
from fewparts.ops.validation import check_range

# The scan has room for one positive window per this many workspace bytes. If there are more, it
# raises WorkspaceExhaustedError, and the run is repeated with a larger workspace.
_WORKSPACE_BYTES_PER_WINDOW = 512
_MAX_LOG_VOTE_WEIGHT = 30.0
_MIN_PROPOSAL_PIXELS = 1  # The minimum width and height of a proposal.


@dataclass(frozen=True, eq=False)
class ProposalGenerator(PackedStruct):
    """A feature extractor, and one window detector for each group of similar objects.

    Attributes:
        features: The feature extractor that all detectors share.
        detectors: The window detectors.
        nms_iou_threshold: The IoU above which the lower-scoring of one detector's boxes is
            suppressed. Different detectors do not suppress each other.
        max_box_delta: The limit on the absolute value of each box delta.
        vote_exponent: In box voting, a window's weight is its odds raised to this power.
    """

    PACKED_FIELDS = ("features", "detectors", "nms_iou_threshold", "max_box_delta", "vote_exponent")

    features: ChannelFeatures | HistogramFeatures
    detectors: tuple[WindowDetector, ...]
    nms_iou_threshold: float
    max_box_delta: float = 1.5
    vote_exponent: float = 0.5

    def __post_init__(self) -> None:
        """Validate the fields, and that every detector fits the feature extractor."""
        check_range("len(ProposalGenerator.detectors)", len(self.detectors), 1, 1024)
        check_range("ProposalGenerator.nms_iou_threshold", self.nms_iou_threshold, 0.1, 1, "[)")
        check_range("ProposalGenerator.max_box_delta", self.max_box_delta, 0, 4, "(]")
        check_range("ProposalGenerator.vote_exponent", self.vote_exponent, 0, 4)
        for detector in self.detectors:
            detector.check_compatible(self.features.window, len(self.features.scales))

    def scan_pyramid(self, pyramid: Pyramid) -> Array:
        """Return a `PROPOSAL_DTYPE` record for every positive window, before clipping and NMS."""
        return run_with_workspace(self._scan_all_tiles, pyramid, None, None)

    def generate_proposals(self, pyramid: Pyramid) -> Array:
        """Return `PROPOSAL_DTYPE` records after clipping and NMS, highest score first."""
        return run_with_workspace(self.run_stages, pyramid, None, None)

    @jitable
    def run_stages(
        self,
        pyramid: Pyramid,
        parallel_map: ParallelMap | None,
        trace: Trace | None,
        workspace: Array,
    ) -> Array:
        """Do the work of `generate_proposals` in `workspace`, with optional threads or tracing."""
        positives = self._scan_all_tiles(pyramid, parallel_map, trace, workspace)
        if trace is not None:
            trace.window_boxes = positives["xyxy"].copy()
        count = self._suppress_duplicates(positives, pyramid.height, pyramid.width, workspace)
        return positives[:count]

    @jitable
    def _scan_all_tiles(
        self,
        pyramid: Pyramid,
        parallel_map: ParallelMap | None,
        trace: Trace | None,
        workspace: Array,
    ) -> Array:
        levels, tile_bytes = allocate_levels(self.features, pyramid, MAX_TILE_SIZE, workspace)
        if parallel_map is not None:
            return self._scan_tiles_in_parallel(pyramid, levels, tile_bytes, parallel_map)
        return self._scan_tiles(pyramid, levels, tile_bytes, trace, workspace)

    def _scan_tiles_in_parallel(
        self, pyramid: Pyramid, levels: Array, tile_bytes: int, parallel_map: ParallelMap
    ) -> Array:
        def scan_tile(tile: Array) -> Array:
            return run_with_workspace(self._scan_tiles, pyramid, tile, tile_bytes, None).copy()

        first_levels = np.flatnonzero(levels["start"] == 0)
        tiles = np.split(levels, first_levels[1:])
        return np.concatenate(list(parallel_map(scan_tile, tiles)), dtype=PROPOSAL_DTYPE)

    @jitable
    def _scan_tiles(
        self,
        pyramid: Pyramid,
        levels: Array,
        tile_bytes: int,
        trace: Trace | None,
        workspace: Array,
    ) -> Array:
        """Compute and scan the features of one tile at a time, and return the positive windows."""
        capacity = len(workspace) // _WORKSPACE_BYTES_PER_WINDOW
        positives = allocate_array(workspace, PROPOSAL_DTYPE, capacity)
        saved_offset = get_workspace_offset(workspace)
        feature_maps = allocate_array(workspace, np.uint8, tile_bytes)
        first_level = 0
        count = 0
        while first_level < len(levels):
            tile = levels[first_level : first_level + levels[first_level]["tile_level_count"]]
            self.features.compute_features(pyramid, tile, feature_maps, workspace)
            if trace is not None:
                trace.record_stage_time(PipelineStage.FEATURES)
                self._record_window_maps(feature_maps, tile, trace)
            count += self._run_detectors(feature_maps, tile, positives[count:], workspace)
            if trace is not None:
                trace.record_stage_time(PipelineStage.CASCADE)
            first_level += len(tile)
        reset_workspace(workspace, saved_offset)
        return positives[:count]

    def _record_window_maps(self, feature_maps: Array, tile: Array, trace: Trace) -> None:
        """Add the tile's window maps to `trace`, if it collects them, without timing that work."""
        if trace.window_maps is None:
            return
        for detector in self.detectors:
            levels = select_levels(tile, detector.scale_indices, detector.box_scale)
            trace.window_maps += detector.cascade.compute_window_maps(
                feature_maps, levels, detector.score_scale
            )
        trace.reset_timer()

    @jit_kernel
    def _run_detectors(
        self, feature_maps: Array, tile: Array, positives: Array, workspace: Array
    ) -> int:
        """Write every detector's positive windows in `tile` to `positives`, and count them."""
        count = 0
        for detector_index in range(len(self.detectors)):
            positive_count = self.detectors[detector_index].scan_levels(
                feature_maps, tile, self.max_box_delta, positives[count:], workspace
            )
            for i in range(count, count + positive_count):
                positives[i].detector_index = detector_index
            count += positive_count
        return count

    @jit_kernel
    def _suppress_duplicates(
        self, positives: Array, height: int, width: int, workspace: Array
    ) -> int:
        """Clip the boxes, apply NMS per detector, and return the number of proposals.

        The proposals overwrite the first records of `positives`, highest score first.
        """
        saved_offset = get_workspace_offset(workspace)
        order = argsort_descending(positives["score"], workspace)
        detector_order = allocate_array(workspace, np.int64, len(positives))
        vote_weights = allocate_array(workspace, np.float64, len(positives))
        kept = allocate_array(workspace, PROPOSAL_DTYPE, len(positives))
        for i in range(len(positives)):
            clip_box(positives[i].xyxy, height, width)
            log_weight = positives[i].score * self.vote_exponent
            vote_weights[i] = exp(min(max(log_weight, -_MAX_LOG_VOTE_WEIGHT), _MAX_LOG_VOTE_WEIGHT))
        kept_count = 0
        for detector_index in range(len(self.detectors)):
            member_count = 0
            for i in order:  # A branch-free filter: other detectors' indices are overwritten.
                detector_order[member_count] = i
                member_count += positives[i].detector_index == detector_index
            kept_count += apply_nms_with_voting(
                positives,
                detector_order[:member_count],
                vote_weights,
                self.nms_iou_threshold,
                kept[kept_count:],
                workspace,
            )
        proposal_count = 0
        for i in argsort_descending(kept[:kept_count]["score"], workspace):
            box = kept[i].xyxy
            if min(box[2] - box[0], box[3] - box[1]) >= _MIN_PROPOSAL_PIXELS:
                positives[proposal_count] = kept[i]
                proposal_count += 1
        reset_workspace(workspace, saved_offset)
        return proposal_count
