import pytest
from helpers.inspection_metrics import build_inspection_metrics

import fewparts


def read_rates(page):
    return page.locator("[data-image-errors]").all_inner_texts()


def test_error_report_selects_threshold_by_inspection_rates(open_report, markup_name, model):
    metrics = build_inspection_metrics(
        [[], [0.305], [0.605], [0.705]], [[], [0.205], *[[0.905]] * 3], true_class=markup_name
    )
    page = open_report(fewparts.show_errors(model, metrics))
    assert read_rates(page) == [
        "50.0% false rejects, 2 of 4 images",
        "40.0% escapes, 2 of 5 images",
    ]
    page.fill("#threshold", "95")
    assert read_rates(page) == [
        "0.0% false rejects, 0 of 4 images",
        "100.0% escapes, 5 of 5 images",
    ]

    for key, limit, expected_threshold, expected_text in (
        ("escapes", "40", "0.90", "0.90 meets this limit"),
        ("escapes", "39.9", "0.20", "0.20 meets this limit"),
        ("escapes", "0", "0.20", "No threshold meets this limit. The lowest rate is 20.0%"),
        ("false_rejects", "0", "0.71", "0.71 meets this limit"),
        ("false_rejects", "25", "0.61", "0.61 meets this limit"),
    ):
        page.fill(f'[data-rate-limit="{key}"]', limit)
        assert page.inner_text("#threshold-option") == f"--min-confidence {expected_threshold}"
        assert expected_text in page.inner_text("#rate-limit-result")
    assert read_rates(page)[0] == "25.0% false rejects, 1 of 4 images"
    assert page.input_value('[data-rate-limit="escapes"]') == ""

    page.fill('[data-rate-limit="escapes"]', "-1")
    assert page.input_value("#threshold") == "61"
    page.fill("#threshold", "50")
    assert page.input_value('[data-rate-limit="escapes"]') == ""


@pytest.mark.parametrize(
    ("confidences", "defined_key", "expected_hint"),
    [
        (([[0.9]], []), "false_rejects", "To measure escapes"),
        (([], [[0.9]]), "escapes", "To measure false rejects"),
    ],
)
def test_error_report_omits_undefined_rate(model, confidences, defined_key, expected_hint):
    report = fewparts.show_errors(model, build_inspection_metrics(*confidences))
    markup = report.partition("<script")[0]
    assert markup.count("data-image-errors=") == markup.count("data-rate-limit=") == 1
    assert f'data-rate-limit="{defined_key}"' in markup
    assert expected_hint in markup
