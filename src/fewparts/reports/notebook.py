"""The HTML that a notebook displays for a model and for detections."""

from fewparts.detections import Detections
from fewparts.images.drawing import get_palette_color
from fewparts.model import Model
from fewparts.reports.rendering import render_template

# These limits keep a notebook's output small.
_MAX_DRAWN_BOXES = 1000
_MAX_TABLE_ROWS = 12


def render_model_card(model: Model) -> str:
    """Return an HTML fragment with the model's task, classes and validation scores."""
    return render_template("model_card.html", model=model)


def render_detections_card(detections: Detections) -> str:
    """Return an HTML fragment with a diagram of the boxes and a table of the first ones."""
    drawn = detections[:_MAX_DRAWN_BOXES]
    rows = zip(drawn.xyxy.tolist(), drawn.class_id, drawn.class_name, drawn.confidence, strict=True)
    boxes = [
        {
            "xyxy": xyxy,
            "color": get_palette_color(class_id),
            "class_name": class_name,
            "confidence": confidence,
        }
        for xyxy, class_id, class_name, confidence in rows
    ]
    return render_template(
        "detections_card.html", detections=detections, boxes=boxes, max_table_rows=_MAX_TABLE_ROWS
    )
