"""Generate synthetic street scenes: a side view of cars, trucks and buses in four lanes.

Stored test models and benchmarks depend on the exact pixels, and so on the order of random draws.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from fewparts.kernels.arrays import Array

type Color = tuple[int, ...]
type Label = tuple[float, float, float, float, str]  # x1, y1, x2, y2 and the class name.


class _Lane(NamedTuple):
    ground_y: int  # The pixel row on which wheels stand.
    scale: float  # The perspective scale, relative to the nearest lane.
    direction: int  # 1 for rightward traffic, and -1 for leftward.


IMAGE_SIZE = (480, 320)
# The length and height of each class in the nearest lane, in pixels.
VEHICLE_SIZES = {"car": (66, 28), "truck": (92, 46), "bus": (118, 42)}

_WIDTH, _HEIGHT = IMAGE_SIZE
_CLASS_PROBABILITIES = (0.44, 0.28, 0.28)
_LANES = (  # From far to near.
    _Lane(ground_y=168, scale=0.5, direction=-1),
    _Lane(ground_y=204, scale=0.65, direction=-1),
    _Lane(ground_y=252, scale=0.82, direction=1),
    _Lane(ground_y=308, scale=1.0, direction=1),
)
_GLASS_COLOR = (150, 190, 215)
_TIRE_COLOR = (22, 22, 24)
# In a still image, each lane has a slot at this spacing, which is occupied with this probability.
_SLOT_SPACING_PIXELS = 170
_SLOT_PROBABILITY = 0.55
# In a clip, the spacing of the vehicles in a lane, and the speed in the farthest lane.
_TRAFFIC_SPACING_PIXELS = 190
_MIN_SPEED_PIXELS_PER_FRAME = 5

# Outlines, as (x, y) fractions of a vehicle's box, measured from its rear and its top.
_CAR_BODY = (
    (0, 0.82), (0, 0.42), (0.12, 0.38), (0.25, 0), (0.6, 0), (0.76, 0.38), (1, 0.5), (1, 0.82),
)  # fmt: skip
_CAR_WINDOW = ((0.19, 0.38), (0.28, 0.1), (0.58, 0.1), (0.69, 0.38))
_TRUCK_CAB = ((0.73, 0.86), (0.73, 0.25), (0.92, 0.25), (1, 0.55), (1, 0.86))
_WHEEL_POSITIONS = (0.2, 0.82)


class Vehicle(NamedTuple):
    """A vehicle in a scene.

    Attributes:
        class_name: A key of `VEHICLE_SIZES`.
        lane_index: From 0 for the farthest lane to 3 for the nearest.
        center_x: The horizontal center of its box, in pixels.
        scale: Its size relative to `VEHICLE_SIZES`.
        color: The RGB color of its body.
    """

    class_name: str
    lane_index: int
    center_x: float
    scale: float
    color: Color

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The xyxy box in pixels, which may extend beyond the image."""
        length, height = VEHICLE_SIZES[self.class_name]
        ground_y = _LANES[self.lane_index].ground_y
        return (
            self.center_x - length * self.scale / 2,
            ground_y - height * self.scale,
            self.center_x + length * self.scale / 2,
            ground_y,
        )


def generate_labeled_images(image_count: int, seed: int) -> tuple[list[Array], list[list[Label]]]:
    """Return uint8 (320, 480, 3) images, each of a different street, and their labels."""
    rng = np.random.default_rng(seed)
    images = []
    labels = []
    for _ in range(image_count):
        vehicles = [
            _sample_vehicle(lane_index, slot_x + rng.uniform(-15, 15), rng)
            for lane_index in range(len(_LANES))
            for slot_x in np.arange(
                rng.uniform(0, _SLOT_SPACING_PIXELS), _WIDTH, _SLOT_SPACING_PIXELS
            )
            if rng.random() < _SLOT_PROBABILITY
        ]
        image, image_labels = render_frame(draw_background(rng), vehicles, rng)
        images.append(image)
        labels.append(image_labels)
    return images, labels


def generate_traffic(
    seed: int, vehicles_per_lane: int = 3
) -> tuple[Iterator[Array], list[Vehicle]]:
    """Return the frames of a clip of one street, and the vehicles at their start positions.

    Every vehicle starts out of view and drives past the middle of the image.
    """
    rng = np.random.default_rng(seed)
    background = draw_background(rng)
    vehicles = []
    for lane_index, lane in enumerate(_LANES):
        for position in range(vehicles_per_lane):
            distance = _WIDTH / 2 + 80 + _TRAFFIC_SPACING_PIXELS * position + rng.uniform(0, 30)
            center_x = _WIDTH / 2 - lane.direction * distance
            vehicles.append(_sample_vehicle(lane_index, center_x, rng))
    travel_pixels = _WIDTH + _TRAFFIC_SPACING_PIXELS * vehicles_per_lane

    def render_frames() -> Iterator[Array]:
        for frame_index in range(travel_pixels // _MIN_SPEED_PIXELS_PER_FRAME):
            moved_vehicles = [_move_vehicle(vehicle, frame_index) for vehicle in vehicles]
            image, _ = render_frame(background, moved_vehicles, rng)
            yield image

    return render_frames(), vehicles


def render_frame(
    background: Image.Image, vehicles: list[Vehicle], rng: np.random.Generator
) -> tuple[Array, list[Label]]:
    """Draw `vehicles` on a copy of `background`, add noise, and return the image and its labels.

    Boxes are clipped to the image. A vehicle that is at least half out of view is labeled `ignore`.
    """
    image = background.copy()
    labels = []
    for vehicle in sorted(vehicles, key=lambda vehicle: vehicle.lane_index):
        _draw_vehicle(ImageDraw.Draw(image), vehicle)
        x1, y1, x2, y2 = vehicle.box
        left = max(x1, 0)
        right = min(x2, _WIDTH)
        if right - left > 2:
            class_name = vehicle.class_name if right - left > 0.5 * (x2 - x1) else "ignore"
            labels.append((left, y1, right, y2, class_name))
    noise = rng.integers(-7, 8, (_HEIGHT, _WIDTH, 1), np.int16)
    return (np.asarray(image) + noise).clip(0, 255).astype(np.uint8), labels


def draw_background(rng: np.random.Generator) -> Image.Image:
    """Return a random empty street, with houses, trees, signs and road patches as clutter."""
    image = Image.new("RGB", IMAGE_SIZE, (170, 200, 230))
    draw_context = ImageDraw.Draw(image)
    _draw_houses(draw_context, rng)
    _draw_road(draw_context, rng)
    _draw_trees_and_signs(draw_context, rng)
    return image


def _sample_color(rng: np.random.Generator) -> Color:
    return tuple(rng.integers(30, 240, 3).tolist())


def _sample_vehicle(lane_index: int, center_x: float, rng: np.random.Generator) -> Vehicle:
    return Vehicle(
        class_name=str(rng.choice(list(VEHICLE_SIZES), p=_CLASS_PROBABILITIES)),
        lane_index=lane_index,
        center_x=center_x,
        scale=_LANES[lane_index].scale * rng.uniform(0.85, 1.15),
        color=_sample_color(rng),
    )


def _move_vehicle(vehicle: Vehicle, frame_count: int) -> Vehicle:
    """Return `vehicle` as it is `frame_count` frames later. Nearer lanes are faster."""
    speed = _MIN_SPEED_PIXELS_PER_FRAME + vehicle.lane_index / 2
    direction = _LANES[vehicle.lane_index].direction
    return vehicle._replace(center_x=vehicle.center_x + frame_count * direction * speed)


def _draw_houses(draw_context: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    left = -10
    while left < _WIDTH:
        width = int(rng.integers(40, 90))
        top = int(rng.integers(10, 80))
        wall_color = tuple(60 + value // 2 for value in _sample_color(rng))
        draw_context.rectangle((left, top, left + width, 135), wall_color)
        for x in range(left + 5, left + width - 10, 14):
            for y in range(top + 6, 120, 17):
                window_color = _GLASS_COLOR if rng.random() < 0.7 else _TIRE_COLOR
                draw_context.rectangle((x, y, x + 8, y + 10), window_color)
        left += width + int(rng.integers(12))


def _draw_road(draw_context: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    gray = int(rng.integers(75, 115))
    draw_context.rectangle((0, 132, _WIDTH, _HEIGHT), (gray, gray, gray + 4))
    for lane in _LANES[:-1]:
        marking_y = lane.ground_y + 5
        for x in np.arange(rng.uniform(-40, 0), _WIDTH, 70 * lane.scale):
            draw_context.line((x, marking_y, x + 32 * lane.scale, marking_y), (225, 225, 215), 2)
    patches = rng.uniform((0, 145, 5, 0.7), (_WIDTH, _HEIGHT, 22, 1.25), (14, 4))
    for x, y, size, brightness in patches:
        draw_context.ellipse((x, y, x + 2 * size, y + size / 2), (int(gray * brightness),) * 3)


def _draw_trees_and_signs(draw_context: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    for x, radius in rng.uniform((0, 7), (_WIDTH, 20), (9, 2)):
        draw_context.line((x, 138, x, 100), (70, 50, 35), 3)
        top_box = (x - radius, 105 - 2 * radius, x + radius, 105)
        if radius > 11:
            draw_context.ellipse(top_box, (45, int(60 + 4 * radius), 50))
        else:
            draw_context.rectangle(top_box, _sample_color(rng))


def _draw_vehicle(draw_context: ImageDraw.ImageDraw, vehicle: Vehicle) -> None:
    x1, y1, x2, y2 = vehicle.box
    rear_x, front_x = (x1, x2) if _LANES[vehicle.lane_index].direction > 0 else (x2, x1)

    def draw_polygon(color: Color, outline: Sequence[tuple[float, float]]) -> None:
        points = [(rear_x + x * (front_x - rear_x), y1 + y * (y2 - y1)) for x, y in outline]
        draw_context.polygon(points, color)

    def draw_rectangle(color: Color, rear: float, top: float, front: float, bottom: float) -> None:
        draw_polygon(color, ((rear, top), (front, top), (front, bottom), (rear, bottom)))

    if vehicle.class_name == "car":
        draw_polygon(vehicle.color, _CAR_BODY)
        draw_polygon(_GLASS_COLOR, _CAR_WINDOW)
    elif vehicle.class_name == "truck":
        cargo_color = tuple(255 - value // 3 for value in vehicle.color)
        draw_rectangle(cargo_color, 0, 0, 0.7, 0.82)
        draw_polygon(vehicle.color, _TRUCK_CAB)
        draw_rectangle(_GLASS_COLOR, 0.81, 0.33, 0.92, 0.53)
    else:
        draw_rectangle(vehicle.color, 0, 0, 1, 0.87)
        for window_start in np.arange(0.04, 0.9, 0.135):
            draw_rectangle(_GLASS_COLOR, window_start, 0.14, window_start + 0.105, 0.45)
    wheel_radius = 6.5 * vehicle.scale
    for position in _WHEEL_POSITIONS:
        wheel_center = (rear_x + position * (front_x - rear_x), y2 - wheel_radius)
        draw_context.circle(wheel_center, wheel_radius, _TIRE_COLOR)
        draw_context.circle(wheel_center, wheel_radius * 0.4, (175, 175, 175))
