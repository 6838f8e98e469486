import dataclasses
import json
from pathlib import Path

import pytest

import fewparts
from fewparts.serialization.migrations import MIGRATIONS
from fewparts.serialization.model_file import FORMAT_VERSION
from fewparts.serialization.schema import ROOT_TYPE, STORED_TYPES


def test_stored_keys_match_format_version():
    """If this fails, the format has changed: raise FORMAT_VERSION and add a migration."""
    expected = json.loads(
        Path(__file__).with_name(f"stored-keys-{FORMAT_VERSION}.json").read_text()
    )
    actual = {
        (stored_type.tag, " ".join([*stored_type.keys.values(), *stored_type.constants]))
        for stored_type in (ROOT_TYPE, *STORED_TYPES.values())
    }
    assert actual == set(expected.items())


def test_migrations_cover_every_old_version():
    assert set(MIGRATIONS) == set(range(1, FORMAT_VERSION))


@pytest.mark.parametrize("cls", [fewparts.Model, *STORED_TYPES])
def test_stored_type_covers_exactly_the_saved_fields(cls):
    saved = {field.name for field in dataclasses.fields(cls) if field.metadata.get("saved", True)}
    assert set(STORED_TYPES.get(cls, ROOT_TYPE).keys) == saved
