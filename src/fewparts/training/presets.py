"""Hyperparameter presets: training time against accuracy, and detection time against recall."""

from dataclasses import dataclass, fields

from fewparts.config import DEFAULT_EFFORT
from fewparts.errors import InputError, check_choice

# Equal to `inference.proposals.cascade.TREES_PER_STAGE`, which would import the compiler.
_TREES_PER_STAGE = 8
_MAX_FAST_PARTS = 16


@dataclass(frozen=True, kw_only=True)
class TrainingPreset:
    """The hyperparameters that `effort` selects. The defaults are those of `"default"`.

    A detector's image and step counts are totals for the validation round and the final round
    together, and they grow on datasets of more than 100 images. A crop classifier's step counts
    apply to each of its two rounds.

    Attributes:
        name: The value that `Summary.config.effort` records.
        augmented_image_count: The augmented images from which a detector's CNNs get their samples.
        prefilter_step_count: The optimizer steps of a detector's prefilter CNN.
        cnn_step_count: The optimizer steps of a detector's main CNN.
        rescorer_step_count: The optimizer steps of a detector's rescorer, or None for no rescorer.
        cnn_width_multiplier: The factor on the width of every layer of the main CNN.
        mining_image_count: The augmented images in each round of hard negative mining.
        max_detector_count: The largest number of cascades in the proposal generator.
        cascade_trees_per_round: The trees to add after each round of mining, in multiples of 8.
        micro_batch_count: The CNN's batch size, in units of 16 samples. Small batches learn
            faster, and large ones reach a higher accuracy.
        max_mixup_fraction: The largest fraction of a second sample that mixup blends into a sample
            of a detector's main CNN.
        reuse_proposal_generator: Whether the final round may keep the validation round's proposal
            generator.
        strong_augmentation: Whether CNN samples are also rotated by any angle, inverted and
            hue-shifted. That slows convergence, so it pays off only with enough steps.
        color_jitter: Whether a detector's training images vary in brightness, contrast and color.
        crop_budget_multiplier: The factor on the next three counts. It is capped at 2 for the
            first.
        crop_sample_count: A crop classifier's augmented samples, over all crops.
        crop_mlp_step_count: The optimizer steps of a crop classifier's MLP.
        crop_cnn_step_count: The optimizer steps of a crop classifier's CNN.
        deep_crop_cnn: Whether a crop classifier's CNN has the rescorer's layers, unless `parts`
            is below its default.
        codebook_patch_count: The patches from which a crop classifier's codebook is learned.
        tree_codebook_size: The parts in the codebook of `categoriser="tree"`.
        tree_image_count: The augmented images in each round of a detector's class tree.
        histogram_image_count: The augmented images in each round of `detector="histogram"` and
            `detector="intersection"`.
        image_cache_bytes: The memory for decoded images. Images beyond it are decoded again when
            they are needed, which does not affect the result.

    Raises:
        InputError: If a value is out of range.
    """

    name: str = DEFAULT_EFFORT
    augmented_image_count: int = 2200
    prefilter_step_count: int = 900
    cnn_step_count: int = 1200
    rescorer_step_count: int | None = 1500
    cnn_width_multiplier: float = 1
    mining_image_count: int = 150
    max_detector_count: int = 4
    cascade_trees_per_round: tuple[int, ...] = (16, 16, 32, 64)
    micro_batch_count: int = 8
    max_mixup_fraction: float = 0.4
    reuse_proposal_generator: bool = False
    strong_augmentation: bool = True
    color_jitter: bool = True
    crop_budget_multiplier: float = 1
    crop_sample_count: int = 30_000
    crop_mlp_step_count: int = 1500
    crop_cnn_step_count: int = 400
    deep_crop_cnn: bool = True
    codebook_patch_count: int = 30_000
    tree_codebook_size: int = 4000
    tree_image_count: int = 150
    histogram_image_count: int = 200
    image_cache_bytes: int = 600 << 20

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_amount = field.name.endswith(("_count", "_size", "_multiplier"))
            if is_amount and value is not None and not value > 0:
                raise InputError(f"TrainingPreset.{field.name} must be above 0, got {value}")
        if not 0 <= self.max_mixup_fraction <= 1:
            raise InputError(
                "TrainingPreset.max_mixup_fraction must be in [0, 1], "
                f"got {self.max_mixup_fraction}"
            )
        tree_counts = self.cascade_trees_per_round
        if not tree_counts or any(count <= 0 or count % _TREES_PER_STAGE for count in tree_counts):
            raise InputError(
                "TrainingPreset.cascade_trees_per_round must hold positive multiples of "
                f"{_TREES_PER_STAGE}, got {tree_counts}"
            )


TRAINING_PRESETS = {
    "quick": TrainingPreset(
        name="quick",
        augmented_image_count=340,
        prefilter_step_count=300,
        cnn_step_count=750,
        rescorer_step_count=None,
        cnn_width_multiplier=0.75,
        mining_image_count=70,
        max_detector_count=2,
        micro_batch_count=4,
        max_mixup_fraction=0.1,
        reuse_proposal_generator=True,
        strong_augmentation=False,
        crop_budget_multiplier=0.3,
        deep_crop_cnn=False,
    ),
    "default": TrainingPreset(),
    "thorough": TrainingPreset(
        name="thorough",
        augmented_image_count=9000,
        prefilter_step_count=3000,
        cnn_step_count=4000,
        rescorer_step_count=5000,
        cnn_width_multiplier=1.5,
        mining_image_count=400,
        max_detector_count=8,
        crop_budget_multiplier=4,
    ),
}


def resolve_preset(effort: str | TrainingPreset) -> TrainingPreset:
    """Return the registered preset named `effort`, or `effort` itself if it is a preset."""
    if isinstance(effort, TrainingPreset):
        return effort
    check_choice("effort", effort, tuple(TRAINING_PRESETS))
    return TRAINING_PRESETS[effort]


@dataclass(frozen=True, kw_only=True)
class InferenceBudget:
    """How early a detector discards candidates. Each value trades recall for detection time.

    Attributes:
        background_proposal_count: The target number of proposals on one image's background.
        proposal_count_factors: The factors on that number among which validation recall selects.
        nms_iou_threshold: The proposal generator's NMS threshold. A higher one keeps more
            proposals on each object, so that one of them fits well.
        pruned_fraction: The fraction of the windows that pass a cascade's last threshold which any
            one earlier threshold may reject.
        prefilter_logit_margin: How far to raise the prefilter's threshold above the one that
            nearly all training objects pass.
        prefilter_logit_offsets: The further changes of that threshold among which validation
            recall selects.
        refinement_logit_threshold: The logit above which a refined box is classified again, in a
            pipeline without a rescorer.
        allows_rescorer: Whether the pipeline may have a rescorer.
    """

    background_proposal_count: int
    proposal_count_factors: tuple[float, ...]
    nms_iou_threshold: float
    pruned_fraction: float
    prefilter_logit_margin: float
    prefilter_logit_offsets: tuple[float, ...]
    refinement_logit_threshold: float
    allows_rescorer: bool


DEFAULT_INFERENCE_BUDGET = InferenceBudget(
    background_proposal_count=85,
    proposal_count_factors=(0.5, 1, 2, 3),
    nms_iou_threshold=0.62,
    pruned_fraction=0.02,
    prefilter_logit_margin=0.5,
    prefilter_logit_offsets=(0, 0.5, -0.5, -1),
    refinement_logit_threshold=-3.0,
    allows_rescorer=True,
)
_FAST_INFERENCE_BUDGET = InferenceBudget(
    background_proposal_count=36,
    proposal_count_factors=(1,),
    nms_iou_threshold=0.5,
    pruned_fraction=0.1,
    prefilter_logit_margin=1.2,
    prefilter_logit_offsets=(0,),
    refinement_logit_threshold=-1.5,
    allows_rescorer=False,
)


def select_inference_budget(parts: int | None) -> InferenceBudget:
    """Return the budget for a CNN with the given `parts` option.

    A small `parts` asks for speed. A narrower CNN alone would gain little, because the proposal
    stage would then take most of the time.
    """
    if parts is not None and parts <= _MAX_FAST_PARTS:
        return _FAST_INFERENCE_BUDGET
    return DEFAULT_INFERENCE_BUDGET
