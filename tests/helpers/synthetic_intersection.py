"""Simulate a signalized intersection in perspective, with queues, an occluder and ground truth.

World coordinates are (east, north, up) in meters from the center of the intersection.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw


class VehicleSize(NamedTuple):
    """In meters."""

    length: float
    width: float
    height: float


class VehicleState(NamedTuple):
    """A vehicle in one frame in which it is visible."""

    frame_number: int
    box: np.ndarray
    meters_per_second: float


class SimulatedFrame(NamedTuple):
    """The visible vehicles from far to near, and their float32 (n, 4) xyxy boxes."""

    vehicles: list
    boxes: np.ndarray


WIDTH = 800
HEIGHT = 480
FPS = 15
ARM_NAMES = ("south", "east", "north", "west")
VEHICLE_SIZES = {"car": VehicleSize(4.2, 1.8, 1.4), "van": VehicleSize(6.0, 2.2, 2.5)}
POST_BOX = (268, 150, 292, HEIGHT)  # A post in the foreground, which occludes vehicles.

_ARM_LENGTH_METERS = 60
_TURN_START_METERS = 8
_STOP_LINE_METERS = 9
_COUNTING_LINE_METERS = 11
_LANE_OFFSET_METERS = 2.2
# The arms take turns: each has one phase, which starts with its green light.
_PHASE_SECONDS = 9
_GREEN_SECONDS = 6
_ARRIVALS_PER_ARM_PER_SECOND = 0.07
_CAMERA_POSITION = np.array([16, -32, 27])
_FOCAL_LENGTH_PIXELS = 760


def project_to_pixels(world_points):
    """Project (n, 3) world points to (n, 2) pixels, with a camera that faces the origin."""
    forward = -_CAMERA_POSITION / np.linalg.norm(_CAMERA_POSITION)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    rotation = np.array([right, np.cross(forward, right), forward])
    x, y, depth = rotation @ (world_points - _CAMERA_POSITION).T
    normalized = np.column_stack([x, y]) / depth.clip(1)[:, None]
    return normalized * _FOCAL_LENGTH_PIXELS + [WIDTH / 2, HEIGHT / 2]


def _rotate_to_arm(arm_index, points):
    """Rotate (east, north) points from the south arm to another, and return world points."""
    rotated = (np.array(points, float) @ [1, 1j]) * 1j**arm_index
    return np.column_stack([rotated.real, rotated.imag, np.zeros(len(rotated))])


def _project_flat(world_points):
    """Return the pixels of `world_points` as a flat list of x, y."""
    return project_to_pixels(world_points).ravel().tolist()


def _get_camera_distance(world_point):
    return np.linalg.norm(world_point - _CAMERA_POSITION)


_SOUTH_LINE = [(-6.5, -_COUNTING_LINE_METERS), (6.5, -_COUNTING_LINE_METERS)]
COUNTING_LINES = {
    name: _project_flat(_rotate_to_arm(arm_index, _SOUTH_LINE))
    for arm_index, name in enumerate(ARM_NAMES)
}
_GROUND_CORNERS = np.array([(-10, -10, 0), (10, -10, 0), (10, 10, 0), (-10, 10, 0)])
GROUND_POINTS = np.hstack([project_to_pixels(_GROUND_CORNERS), _GROUND_CORNERS[:, :2]]).tolist()


def _build_route(entry_arm, exit_arm):
    """Return a polyline along the entry lane, through a cubic Bézier turn, and out."""
    start, turn_start = _rotate_to_arm(
        entry_arm,
        [(_LANE_OFFSET_METERS, -_ARM_LENGTH_METERS), (_LANE_OFFSET_METERS, -_TURN_START_METERS)],
    )
    turn_end, end = _rotate_to_arm(
        exit_arm,
        [(-_LANE_OFFSET_METERS, -_TURN_START_METERS), (-_LANE_OFFSET_METERS, -_ARM_LENGTH_METERS)],
    )
    straight_meters = _ARM_LENGTH_METERS - _TURN_START_METERS
    first_control = (turn_start - start) / straight_meters * 5 + turn_start
    second_control = (turn_end - end) / straight_meters * 5 + turn_end
    t = np.linspace(0, 1, 30)[:, None]
    turn = (
        (1 - t) ** 3 * turn_start
        + t**3 * turn_end
        + 3 * t * (1 - t) * ((1 - t) * first_control + t * second_control)
    )
    return np.vstack([start, turn, end])


class Vehicle:
    """A vehicle with a random class, color, cruising speed and exit."""

    def __init__(self, entry_arm, rng):
        self.entry_arm = entry_arm
        self.exit_arm = (entry_arm + rng.choice([1, 2, 2, 3])) % 4
        self.class_name = "van" if rng.random() < 0.25 else "car"
        self.size = VEHICLE_SIZES[self.class_name]
        self.color = rng.integers(30, 240, 3)
        self.cruise_speed = rng.uniform(7, 13)
        self.speed = self.cruise_speed
        self.traveled_meters = 0.0
        self.history = []  # Of VehicleState.
        self._route = _build_route(self.entry_arm, self.exit_arm)
        segment_lengths = np.linalg.norm(np.diff(self._route, axis=0), axis=1)
        self._route_meters = np.append(0, segment_lengths.cumsum())

    @property
    def is_on_route(self):
        return self.traveled_meters < self._route_meters[-1] - 2

    def get_position(self, offset_meters=0):
        """Return the world point that lies `offset_meters` ahead on the route."""
        meters = self.traveled_meters + offset_meters
        return np.array([np.interp(meters, self._route_meters, axis) for axis in self._route.T])

    def compute_corners(self):
        """Return the (8, 3) corners of its cuboid: the bottom four, then the top four."""
        heading = self.get_position(1) - self.get_position(-1)
        heading /= np.linalg.norm(heading)
        length, width, height = self.size
        axes = np.array(
            [heading * length, [-heading[1] * width, heading[0] * width, 0], [0, 0, height]]
        )
        footprint = [(0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5)]
        unit_corners = np.array([(x, y, z) for z in (0, 1) for x, y in footprint])
        return self.get_position() + unit_corners @ axes

    def compute_typical_speed_kmh(self):
        """Return its mean speed in full view, trimmed by a quarter of the way at each end."""
        speeds = np.sort(
            [
                state.meters_per_second
                for state in self.history
                if (state.box > 0).all() and (state.box[2:] < [WIDTH, HEIGHT]).all()
            ]
        )
        distance_fractions = speeds.cumsum() / speeds.sum()
        return 3.6 * speeds[(distance_fractions > 0.25) & (distance_fractions <= 0.75)].mean()

    def advance_frame(self, vehicles, is_green):
        """Drive for one frame. Keep a safe distance, and stop at a red light if there is room."""
        half_length = self.size.length / 2
        free_meters = np.inf
        for other in vehicles:
            if other.entry_arm == self.entry_arm and other.traveled_meters > self.traveled_meters:
                center_gap = other.traveled_meters - self.traveled_meters
                gap = center_gap - half_length - other.size.length / 2 - 2.5
                free_meters = min(free_meters, gap + other.speed**2 / 8)
        meters_to_stop = _ARM_LENGTH_METERS - _STOP_LINE_METERS - half_length - self.traveled_meters
        if not is_green and meters_to_stop > self.speed**2 / 12 - 0.5:
            free_meters = min(free_meters, meters_to_stop)
        safe_speed = (7 * max(free_meters, 0)) ** 0.5
        self.speed = min(self.cruise_speed, self.speed + 2.5 / FPS, safe_speed)
        self.traveled_meters += self.speed / FPS


def simulate_traffic(seconds, seed):
    """Yield each `SimulatedFrame`. Arrivals stop after `seconds`, and the roads then empty."""
    rng = np.random.default_rng(seed)
    vehicles = []
    frame_number = 0
    while frame_number < seconds * FPS or vehicles:
        frame_number += 1
        for arm_index in range(len(ARM_NAMES)):
            is_entry_free = all(
                vehicle.entry_arm != arm_index or vehicle.traveled_meters > 18
                for vehicle in vehicles
            )
            may_arrive = is_entry_free and frame_number < seconds * FPS
            if may_arrive and rng.random() < _ARRIVALS_PER_ARM_PER_SECOND / FPS:
                vehicles.append(Vehicle(arm_index, rng))
        phase, phase_seconds = divmod(frame_number / FPS, _PHASE_SECONDS)
        for vehicle in vehicles:
            is_green = phase % 4 == vehicle.entry_arm and phase_seconds < _GREEN_SECONDS
            vehicle.advance_frame(vehicles, is_green)
        vehicles = [vehicle for vehicle in vehicles if vehicle.is_on_route]
        yield _observe_vehicles(vehicles, frame_number)


def _observe_vehicles(vehicles, frame_number):
    """Return the vehicles of whose box over 30 % is in view, and extend their histories."""
    visible_vehicles = []
    boxes = []
    for vehicle in sorted(
        vehicles, key=lambda vehicle: -_get_camera_distance(vehicle.get_position())
    ):
        corner_pixels = project_to_pixels(vehicle.compute_corners())
        full_box = np.append(corner_pixels.min(axis=0), corner_pixels.max(axis=0))
        box = full_box.clip(0, [WIDTH, HEIGHT] * 2)
        if np.prod(box[2:] - box[:2]) > 0.3 * np.prod(full_box[2:] - full_box[:2]):
            visible_vehicles.append(vehicle)
            boxes.append(box)
            vehicle.history.append(VehicleState(frame_number, box, vehicle.speed))
    return SimulatedFrame(visible_vehicles, np.reshape(boxes, (-1, 4)).astype(np.float32))


def _draw_background():
    grass = np.random.default_rng(0).normal((90, 120, 70), 12, (30, 50, 3)).astype(np.uint8)
    image = Image.fromarray(grass).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    draw_context = ImageDraw.Draw(image)
    for arm_index in range(len(ARM_NAMES)):
        length = 30 if arm_index == 0 else 90  # The south arm would pass behind the camera.
        road = _rotate_to_arm(arm_index, [(-5, 5), (5, 5), (5, -length), (-5, -length)])
        draw_context.polygon(_project_flat(road), (105, 105, 108))
    for arm_index in range(len(ARM_NAMES)):
        for meters in range(9, 30, 5):
            marking = _rotate_to_arm(arm_index, [(0, -meters), (0, -meters - 2)])
            draw_context.line(_project_flat(marking), "white", 2)
    return image


_BACKGROUND = _draw_background()


def render_frame(frame, rng):
    """Return a noisy RGB image of `frame`. Call it before the simulation moves the vehicles on."""
    image = _BACKGROUND.copy()
    draw_context = ImageDraw.Draw(image)
    for vehicle in frame.vehicles:
        _draw_vehicle(draw_context, vehicle)
    draw_context.rectangle(POST_BOX, (60, 58, 55))
    noise = rng.integers(0, 7, (HEIGHT, WIDTH, 1), np.uint8)
    return np.minimum(np.asarray(image), 248) + noise


def _draw_vehicle(draw_context, vehicle):
    corners = vehicle.compute_corners()
    sides = [[index, (index + 1) % 4, (index + 1) % 4 + 4, index + 4] for index in range(4)]
    sides.sort(key=lambda side: -_get_camera_distance(corners[side].mean(axis=0)))
    roof = [4, 5, 6, 7]
    for face, brightness in zip([*sides, roof], (0.6, 0.6, 0.6, 0.75, 1), strict=True):
        color = tuple((vehicle.color * brightness).astype(int).tolist())
        draw_context.polygon(_project_flat(corners[face]), color, (25, 25, 25))
    front = corners[[4, 5]]
    back = corners[[7, 6]]
    windshield = np.vstack([front + (back - front) * 0.15, (front + (back - front) * 0.35)[::-1]])
    draw_context.polygon(_project_flat(windshield), (30, 40, 55))


def evaluate_movements(vehicles, updates):
    """Return the fraction of correct movements, and the relative speed error of each correct one.

    A track is matched to the vehicle that is nearest when it first crosses a line. A movement that
    no vehicle made is added to the denominator. `vehicles` is read after `updates` is exhausted.
    """
    first_crossings = {}
    summaries = []
    for update in updates:
        summaries += update.objects
        for crossing in update.crossings:
            frame = update.moment
            for box in frame.found.xyxy[frame.track_ids == crossing.track]:
                first_crossings.setdefault(crossing.track, (frame.frame, box))

    def find_nearest_vehicle(frame_number, box):
        distances = {
            vehicle: np.abs(state.box - box).sum()
            for vehicle in vehicles
            for state in vehicle.history
            if state.frame_number == frame_number
        }
        return min(distances, key=distances.get)

    vehicles_by_track = {
        track_id: find_nearest_vehicle(frame_number, box)
        for track_id, (frame_number, box) in first_crossings.items()
    }
    correct_vehicles = set()
    spurious_count = 0
    speed_errors = []
    for summary in summaries:
        vehicle = vehicles_by_track.get(summary.track)
        if vehicle is None or vehicle in correct_vehicles:
            if summary.from_line != summary.to_line:
                spurious_count += 1
            continue
        expected = (ARM_NAMES[vehicle.entry_arm], ARM_NAMES[vehicle.exit_arm], vehicle.class_name)
        if (summary.from_line, summary.to_line, summary.class_name) == expected:
            correct_vehicles.add(vehicle)
            speed_errors.append(summary.speed / vehicle.compute_typical_speed_kmh() - 1)
    return len(correct_vehicles) / (len(vehicles) + spurious_count), np.array(speed_errors)
