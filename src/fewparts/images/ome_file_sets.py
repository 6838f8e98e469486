"""Describe one file of a multi-file OME-TIFF dataset by itself.

Each such file carries the OME-XML of the whole dataset, but is a separate input. Without metadata
of its own, its channels and Z planes would be read as the frames of a video.
"""

from xml.etree.ElementTree import Element, tostring

lazy from defusedxml import ElementTree

_STACK_AXES = "CZT"


def restrict_ome_xml(ome_xml: str, file_name: str) -> str | None:
    """Return OME-XML for only the planes in its own file, or `None` if it lists no other planes.

    Args:
        ome_xml: The file's metadata, whose root element usually has the file's UUID.
        file_name: Identifies the file if the root element has no UUID.
    """
    if "FileName" not in ome_xml:
        return None
    root = ElementTree.fromstring(ome_xml)
    own_uuid = root.get("UUID", "").strip().lower()

    def is_in_own_file(block: Element) -> bool:
        uuid = block.find("{*}UUID")
        if uuid is None:
            return True
        if own_uuid:
            return (uuid.text or "").strip().lower() == own_uuid
        return uuid.get("FileName") == file_name

    is_changed = False
    for pixels in root.findall("{*}Image/{*}Pixels"):
        foreign_blocks = [
            block for block in pixels.findall("{*}TiffData") if not is_in_own_file(block)
        ]
        if foreign_blocks:
            _remove_children(pixels, foreign_blocks)
            _compact_axes(pixels)
            is_changed = True
    return tostring(root, encoding="unicode") if is_changed else None


def _remove_children(parent: Element, children: list[Element]) -> None:
    removed = set(children)
    parent[:] = [child for child in parent if child not in removed]


def _compact_axes(pixels: Element) -> None:
    """Shrink the axes of a `Pixels` element to the planes that its `TiffData` blocks list."""
    blocks = pixels.findall("{*}TiffData")
    if not blocks or any(block.get("PlaneCount", "1") != "1" for block in blocks):
        return
    for axis in _STACK_AXES:
        old_indices = sorted({int(block.get(f"First{axis}", 0)) for block in blocks})
        new_indices = {old_index: index for index, old_index in enumerate(old_indices)}
        if axis == "C":
            channels = pixels.findall("{*}Channel")
            sample_count = int(channels[0].get("SamplesPerPixel", 1)) if channels else 1
            pixels.set("SizeC", str(len(new_indices) * sample_count))
            _remove_children(pixels, [c for i, c in enumerate(channels) if i not in new_indices])
        else:
            pixels.set(f"Size{axis}", str(len(new_indices)))
        _renumber_elements(pixels, "{*}TiffData", f"First{axis}", new_indices)
        _renumber_elements(pixels, "{*}Plane", f"The{axis}", new_indices)


def _renumber_elements(
    pixels: Element, tag: str, attribute: str, new_indices: dict[int, int]
) -> None:
    """Map the index in `attribute` of each `tag` child, and remove those that have no new index."""
    removed = []
    for element in pixels.findall(tag):
        new_index = new_indices.get(int(element.get(attribute, 0)))
        if new_index is None:
            removed.append(element)
        else:
            element.set(attribute, str(new_index))
    _remove_children(pixels, removed)
