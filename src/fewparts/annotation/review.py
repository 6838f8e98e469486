"""Compare the finished labels with the suggestion model, to find likely labeling errors."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import PurePosixPath

from fewparts.annotation.api_schemas import Review, ReviewItem
from fewparts.annotation.project import FinishedImage, Project
from fewparts.annotation.schemas import IGNORE_CLASS_ID, clip_and_round_box
from fewparts.annotation.suggestions import LabelIssue, find_label_issues
from fewparts.errors import InputError
from fewparts.model import Model

# The model runs on the latest finished images, so their number bounds the review's latency.
_MAX_REVIEWED_IMAGES = 300
_MAX_REVIEW_ITEMS = 60


class LabelReviewer:
    """Reviews one project. An image is reviewed again only if it or the model has changed."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._get_issues = functools.lru_cache(2 * _MAX_REVIEWED_IMAGES)(self._find_issues)

    def review_labels(self, model: Model, model_version: int) -> Review:
        """Return the likely labeling errors in the latest finished images that can be read."""
        finished = self._project.list_finished_images()
        items: list[ReviewItem] = []
        reviewed_image_count = 0
        for finished_image in finished[-_MAX_REVIEWED_IMAGES:]:
            with contextlib.suppress(InputError):
                items += self._iter_items(model, finished_image)
                reviewed_image_count += 1
        items.sort(key=lambda item: item.priority, reverse=True)
        return Review(
            items=items[:_MAX_REVIEW_ITEMS],
            total_count=len(items),
            reviewed_image_count=reviewed_image_count,
            finished_image_count=len(finished),
            model_version=model_version,
        )

    def _find_issues(self, model: Model, finished_image: FinishedImage) -> list[LabelIssue]:
        image, annotations = finished_image
        class_ids = list(self._project.state.class_id_map)
        labels = annotations.to_annotated_image(image.name, image.file, class_ids)
        pixels = self._project.load_pixels(image)
        return find_label_issues(model, pixels, labels, list(map(str, class_ids)))

    def _iter_items(self, model: Model, finished_image: FinishedImage) -> Iterator[ReviewItem]:
        image, annotations = finished_image
        class_id_map = self._project.state.class_id_map
        for issue in self._get_issues(model, finished_image):
            labeled_id, predicted_id = (
                class_id_map[int(name)] if name else None
                for name in (issue.labeled_class, issue.predicted_class)
            )
            if predicted_id in (labeled_id, IGNORE_CLASS_ID):
                continue  # The predicted class was merged or removed after training.
            yield ReviewItem(
                key=image.key,
                file_name=PurePosixPath(image.name).name,
                image_size=annotations.size,
                issue_type=issue.issue_type,
                xyxy=clip_and_round_box(issue.xyxy, annotations.size),
                labeled_class_id=labeled_id,
                predicted_class_id=predicted_id,
                confidence=issue.confidence,
                priority=issue.priority,
            )
