"""Nowak and Jurie's classifier: a tree of linear SVMs over transformed part counts.

A part is matched only when a node on the path needs its count.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from fewparts.inference.classifiers.base import NO_ROIS
from fewparts.inference.classifiers.template_matching import (
    MIN_CORRELATION,
    PATCH_SIZE,
    SAMPLING_PATTERN,
    PackedParts,
    PartMatchCounter,
)
from fewparts.inference.classifiers.tree_nodes import (
    MARGIN_LOGIT_SCALE,
    TreeNode,
    list_leaf_classes,
)
from fewparts.kernels.arrays import Array
from fewparts.kernels.packed_struct import PythonOnly
from fewparts.kernels.workspace import allocate_array
from fewparts.ops.columns import BOX_DELTA_COUNT
from fewparts.ops.pyramid import Pyramid
from fewparts.ops.sampling import SamplingConfig, SamplingPattern
from fewparts.ops.validation import check_array, check_equal, check_one_of, check_range

TRANSFORMS = ("raw", "ranging", "proba", "bin0", "binAuto")  # The paper's names.


def transform_counts(
    counts: Array, method: str, offsets: Array, ranges: Array, total_count: Array | float
) -> Array:
    """Convert part counts to the values that the SVMs take.

    Args:
        counts: The match counts, with parts along the last axis.
        method: One of `TRANSFORMS`.
        offsets: Each part's threshold for `bin0` and `binAuto`, or else its minimum count.
        ranges: Each part's divisor for `raw` and `ranging`.
        total_count: Each crop's count over all parts, which is the divisor for `proba`.
    """
    if method in ("bin0", "binAuto"):
        return (counts > offsets).astype(np.float32)
    if method == "proba":
        return counts / np.maximum(total_count, 1e-12)
    return (counts - offsets) / ranges


@dataclass(frozen=True, eq=False)
class ClassTreeClassifier(PythonOnly):
    """A `Classifier` that runs in Python and calls kernels only to count part matches.

    Attributes:
        parts: The templates, int8 (n, PATCH_SIZE, PATCH_SIZE), each summing to zero.
        transform: The `method` for `transform_counts`.
        count_offsets: Its `offsets`, float32 (n,).
        count_ranges: Its `ranges`, float32 (n,).
        root: The tree.
        min_correlation: The correlation above which a part matches a patch.
        margin_logit_scale: The logit that corresponds to an SVM margin of 1.
        sampling_config: How ROIs are sampled.
    """

    is_compiled: ClassVar[bool] = False

    parts: Array
    transform: str
    count_offsets: Array
    count_ranges: Array
    root: TreeNode
    min_correlation: float = MIN_CORRELATION
    margin_logit_scale: float = MARGIN_LOGIT_SCALE
    sampling_config: SamplingConfig = field(default_factory=SamplingConfig)

    def __post_init__(self) -> None:
        name = "ClassTreeClassifier"
        check_array(f"{name}.parts", self.parts, np.int8, (None, PATCH_SIZE, PATCH_SIZE))
        part_count = len(self.parts)
        check_range(f"len({name}.parts)", part_count, 1)
        check_one_of(f"{name}.transform", self.transform, TRANSFORMS)
        check_array(f"{name}.count_offsets", self.count_offsets, np.float32, (part_count,))
        check_array(
            f"{name}.count_ranges", self.count_ranges, np.float32, (part_count,), (1e-6, 1e12)
        )
        check_range(f"{name}.min_correlation", self.min_correlation, 0, 1, "()")
        check_range(f"{name}.margin_logit_scale", self.margin_logit_scale, 0, 100, "()")
        class_ids = sorted(list_leaf_classes(self.root))
        check_equal(f"the class ids in {name}.root", class_ids, list(range(self.class_count)))
        for *_, node in self.root.iter_paths():
            check_array(
                "TreeNode.part_indices", node.part_indices, np.int64, (None,), (0, part_count - 1)
            )

    @cached_property
    def class_count(self) -> int:
        """The number of logits."""
        return len(list_leaf_classes(self.root))

    @property
    def plane_count(self) -> int:
        """1: parts are matched in luma only."""
        return 1

    @cached_property
    def sampler(self) -> SamplingPattern:
        """The sampler of the scan's levels."""
        return replace(SAMPLING_PATTERN, config=self.sampling_config)

    @property
    def has_box_regression(self) -> bool:
        """False: the method does not refine boxes."""
        return False

    @property
    def mean_part_count(self) -> float:
        """The number of distinct parts matched on the path to a class, averaged over classes."""
        return len(self.parts) if self.transform == "proba" else self.root.mean_part_count

    @cached_property
    def _new_parts_by_node(self) -> dict[TreeNode, tuple[Array, PackedParts]]:
        """The indices and templates of the parts that a node needs and no ancestor has matched."""
        new_parts = {}
        for *ancestors, node in self.root.iter_paths():
            if self.transform == "proba":  # It divides by the total, so the root matches all parts.
                needed_indices = np.arange(0 if ancestors else len(self.parts))
            else:
                needed_indices = node.part_indices
            matched_indices = [index for ancestor in ancestors for index in ancestor.part_indices]
            indices = np.setdiff1d(needed_indices, matched_indices)
            new_parts[node] = indices, PackedParts.from_parts(self.parts[indices])
        return new_parts

    def _compute_part_values(self, counts: Array, node: TreeNode) -> Array:
        indices = node.part_indices
        total_count = counts.sum() if self.transform == "proba" else 1.0
        return transform_counts(
            counts[indices],
            self.transform,
            self.count_offsets[indices],
            self.count_ranges[indices],
            total_count,
        )

    def classify_counts(self, counts: Array) -> int:
        """Return the class id for `counts`, which holds the match count of every part."""
        logits = np.empty(self.class_count)
        return self.root.predict_class(lambda node: self._compute_part_values(counts, node), logits)

    def traverse_tree(self, samples: Array, logits: Array) -> list[tuple[TreeNode, Array]]:
        """Classify the first sample row in `samples`, and write its logits to `logits`.

        Returns:
            The nodes on the path, each with the values of its parts.
        """
        counter = PartMatchCounter(samples, self.min_correlation)
        counts = np.zeros(len(self.parts), np.float32)
        path = []

        def match_node_parts(node: TreeNode) -> Array:
            indices, packed_parts = self._new_parts_by_node[node]
            counts[indices] = counter.count_matches(packed_parts)
            values = self._compute_part_values(counts, node)
            path.append((node, values))
            return values

        class_id = self.root.predict_class(match_node_parts, logits, self.margin_logit_scale)
        # After several narrow margins, the path's class can be less probable than a branch that
        # was not taken. The path is the method's decision, so its class gets the highest logit.
        logits[class_id] = max(logits[class_id], logits.max() + 1e-3)
        return path

    def classify_samples(self, samples: Array, row_count: int, rois: Array = NO_ROIS) -> Array:
        """Return the output rows of the first `row_count` contiguous sample rows in `samples`."""
        out = np.empty((row_count, self.class_count + BOX_DELTA_COUNT), np.float32)
        self._fill_output_rows(samples, self.sampler.row_size, out)
        return out

    def forward(
        self, samples: Array, row_stride: int, rois: Array, out: Array, workspace: Array
    ) -> None:
        """Compute output rows as `Classifier.forward` describes. `rois` is ignored."""
        self._fill_output_rows(samples, row_stride, out)

    def classify_rois(self, pyramid: Pyramid, rois: Array, out: Array, workspace: Array) -> None:
        """Sample `rois` from `pyramid` and write their output rows to `out`."""
        row_size = self.sampler.row_size
        samples = allocate_array(workspace, np.uint8, row_size)
        for row in range(len(rois)):
            self.sampler.sample_rois(pyramid, rois[row : row + 1], samples, row_size, workspace)
            self._fill_output_rows(samples, row_size, out[row : row + 1])

    def _fill_output_rows(self, samples: Array, row_stride: int, out: Array) -> None:
        out[:] = 0
        for row in range(len(out)):
            self.traverse_tree(samples[row * row_stride :], out[row, : self.class_count])
