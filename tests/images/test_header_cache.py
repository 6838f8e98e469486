from unittest import mock

import numpy as np
import tifffile

from fewparts.images.reading import open_image, read_frame, read_image
from fewparts.images.references import ImageReference


def save_plate(path, levels):
    with tifffile.TiffWriter(path) as writer:
        for level in levels:
            writer.write(np.full((8, 8), level, np.uint8))


def read_levels(path, series_count):
    references = (ImageReference(path, series_index=index) for index in range(series_count))
    return [read_image(reference)[0, 0] for reference in references]


def test_borrow_headers_parses_each_version_of_file_once(tmp_path):
    path = tmp_path / "plate.ome.tif"
    for levels in ([1, 2, 3], [4, 5, 6, 7]):
        save_plate(path, levels)
        with mock.patch("tifffile.TiffFile", wraps=tifffile.TiffFile) as constructor:
            assert read_levels(path, len(levels)) == levels
        assert constructor.call_count == 1


def test_borrow_headers_gives_overlapping_readers_separate_files(tmp_path):
    path = tmp_path / "plate.ome.tif"
    save_plate(path, [1, 2])
    read_levels(path, 1)
    with open_image(path) as header:
        assert read_levels(path, 2) == [1, 2]
        assert read_frame(path, header, 0)[0, 0] == 1
