def test_notebook_cards_show_model_and_detections(
    open_report, rename_first_class, model, sample_image
):
    model = rename_first_class(model)
    detections = model.detect(sample_image)
    cards = model._repr_html_() + detections._repr_html_()
    page = open_report(f'<meta charset="utf-8"><div style="overflow: auto">{cards}</div>')
    assert page.locator("rect").count() == len(detections)


def test_model_card_describes_classifier(classifier):
    assert "classifies" in classifier._repr_html_()
