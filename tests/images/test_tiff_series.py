import numpy as np
import pytest
import tifffile
from helpers.synthetic_images import generate_noise

from fewparts import InputError
from fewparts.images.reading import open_image, open_image_series, read_frame, read_image
from fewparts.images.references import Channel, ImageReference


def read_all_series(path):
    with open_image_series(path) as headers:
        return [read_frame(path, header, 0) for header in headers]


def test_ome_series_are_separate_images_with_own_metadata(tmp_path, caplog):
    wells = [generate_noise(0, 32, 48), generate_noise(1, 32, 48), generate_noise(2, 16, 24, 3)]
    path = tmp_path / "plate.ome.tif"
    with tifffile.TiffWriter(path) as writer:
        writer.write(generate_noise(3, 20, 20, 3), metadata={"Name": "label image"})
        for number, well in enumerate(wells, 1):
            writer.write(well, metadata={"Name": f"A{number}", "PhysicalSizeX": number})
    for index, well in enumerate(wells):
        reference = ImageReference(path, series_index=index)
        np.testing.assert_array_equal(read_image(reference), well)
        with open_image(reference) as header:
            assert (header.series_count, header.series_name) == (3, f"A{index + 1}")
            assert header.pixel_size.x == index + 1
    assert caplog.text == ""
    read_image(path)
    assert "all but the first of 3 series" in caplog.text
    with pytest.raises(InputError, match="no series 4; choose 1 to 3"):
        read_image(ImageReference(path, series_index=3))


@pytest.mark.parametrize("writer_name", ["aperio", "plain", "subifds"])
def test_slide_has_one_series(tmp_path, writer_name):
    slide = generate_noise(0, 96, 128, 3)
    path = tmp_path / "slide.svs"
    options = {"metadata": None, "description": "Aperio " if writer_name == "aperio" else None}
    with tifffile.TiffWriter(path, ome=writer_name == "subifds") as writer:
        if writer_name == "subifds":
            writer.write(slide, tile=(16, 16), subifds=1)
            writer.write(slide[::2, ::2], tile=(16, 16), subfiletype=1)
            writer.write(slide[:20, :20], metadata={"Name": "thumbnail"})
        else:
            writer.write(slide, tile=(16, 16), **options)
            writer.write(slide[::8, ::8], **options)
            writer.write(slide[::2, ::2], tile=(16, 16), **options)
            writer.write(slide[:20, :20], **options)
            writer.write(slide[:20, :60], **options)
    np.testing.assert_array_equal(read_all_series(path), [slide])


def test_pages_of_different_shapes_are_separate_images(tmp_path):
    pages = [generate_noise(0, 32, 48), generate_noise(1, 30, 20)]
    path = tmp_path / "a.tif"
    for page in pages:
        tifffile.imwrite(path, page, append=True)
    assert [pixels.shape for pixels in read_all_series(path)] == [(32, 48), (30, 20)]


def test_file_of_ome_set_has_its_own_channels_and_planes(tmp_path):
    """Each file of the set holds both channels of one time point."""
    blocks = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{c}" PlaneCount="1">'
        f'<UUID FileName="t{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t, c in np.ndindex(3, 2)
    )
    ome_xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        'UUID="urn:uuid:1"><Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="48" '
        'SizeY="32" SizeC="2" SizeZ="1" SizeT="3" PhysicalSizeX="0.5"><Channel Name="DAPI"/>'
        f'<Channel Name="GFP"/>{blocks}</Pixels></Image></OME>'
    )
    channels = generate_noise(0, 2, 32, 48)
    path = tmp_path / "t1.ome.tif"
    tifffile.imwrite(path, channels, description=ome_xml, metadata=None)
    with open_image(path) as header:
        assert (header.frame_count, header.pixel_size.x) == (1, 0.5)
    np.testing.assert_array_equal(read_image(Channel(path, "GFP")), channels[1])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((16, 16, 600), {"planarconfig": "contig"}, "600 samples per pixel are over the limit"),
        ((600, 16, 16), {"planarconfig": "separate"}, "600 samples per pixel are over the limit"),
        ((4096, 4096, 200), {"planarconfig": "contig"}, "over the limit of 2 GiB"),
        ((200, 4096, 4096), {"ome": True, "metadata": {"axes": "ZYX"}}, "over the limit of 2 GiB"),
        ((16, 16), {"tile": (49_152, 49_152)}, "over the limit of 2 GiB"),
    ],
)
def test_read_image_rejects_oversized_tiff_before_decoding(tmp_path, shape, options, message):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path,
        (b"undecodable" for _ in range(3200)),
        shape=shape,
        dtype="uint8",
        photometric="minisblack",
        compression="zlib",
        **{"tile": (1024, 1024)} | options,
    )
    with pytest.raises(InputError, match=f"a.tif: .*{message}"):
        read_image(path)
