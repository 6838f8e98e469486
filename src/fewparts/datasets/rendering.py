"""Draw a dataset's labels on its images, so that a user can check them."""

from pathlib import Path

from fewparts.datasets.types import DetectionDataset
from fewparts.images.drawing import Canvas, get_palette_color
from fewparts.io.files import make_output_names
from fewparts.io.outputs import RENDERED_OUTPUT, check_output_directory, check_outputs

IGNORE_REGION_COLOR = "#999999"


def draw_labels(dataset: DetectionDataset, output_directory: Path, overwrite: bool = False) -> None:
    """Write a JPEG file for each image that was found, with its boxes and ignore regions drawn."""
    sources = [
        (annotated, annotated.image) for annotated in dataset.frames if annotated.image is not None
    ]
    output_names = make_output_names([Path(annotated.name) for annotated, _ in sources])
    output_paths = [output_directory / f"{name}.jpg" for name in output_names]
    check_output_directory(output_directory)
    check_outputs([(path, RENDERED_OUTPUT) for path in output_paths], dataset.files, overwrite)
    for (annotated, image), output_path in zip(sources, output_paths, strict=True):
        canvas = Canvas(image)
        region_count = len(annotated.ignore_regions)
        canvas.draw_boxes(
            annotated.ignore_regions,
            [IGNORE_REGION_COLOR] * region_count,
            ["ignored"] * region_count,
        )
        canvas.draw_boxes(
            annotated.boxes,
            [get_palette_color(class_id) for class_id in annotated.class_ids],
            [dataset.classes[class_id] for class_id in annotated.class_ids],
        )
        canvas.save(output_path)
