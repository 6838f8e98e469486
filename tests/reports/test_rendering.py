import jinja2
import pytest

from fewparts.reports.rendering import render_template


def test_render_template_raises_on_undefined_attribute():
    with pytest.raises(jinja2.UndefinedError, match="is_detector"):
        render_template("model_card.html", model=object())
