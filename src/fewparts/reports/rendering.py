"""Render the Jinja templates. They escape all text, and raise on an undefined name."""

import functools

import jinja2

from fewparts.evaluation.count_table import COUNT_COLUMNS, format_count_bias, format_count_rows
from fewparts.reports.paths import hide_directories
from fewparts.utils.text import escape_control_characters, format_count

_MISSING_VALUE = "–"


def _format_decimal(value: float | None) -> str:
    return _MISSING_VALUE if value is None else f"{value:.2f}"


def _format_percent(fraction: float | None) -> str:
    return _MISSING_VALUE if fraction is None else f"{fraction:.0%}"


@functools.cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fewparts.reports"),
        extensions=["jinja2.ext.do"],
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "escape_controls": escape_control_characters,
        "format_count": format_count,
        "format_count_bias": format_count_bias,
        "format_decimal": _format_decimal,
        "format_percent": _format_percent,
        "hide_directories": hide_directories,
    }
    environment.globals |= {
        "COUNT_COLUMNS": COUNT_COLUMNS,
        "format_count_rows": format_count_rows,
        "zip": zip,
    }
    return environment


def render_template(template_name: str, **context: object) -> str:
    """Render the file `template_name` in `templates/` with the variables in `context`."""
    return _create_environment().get_template(template_name).render(context)
