"""Random skin, hair and clothes for a body, as a colour and a thickness at each vertex."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from meshgraph.graphs import Body
from meshgraph.graphs.reposing import LANDMARKS, landmark_regressor, part_weights

_PALE_SKIN = np.array([0.96, 0.78, 0.68])
_DARK_SKIN = np.array([0.3, 0.19, 0.14])
_BLOND_HAIR = np.array([0.8, 0.62, 0.4])
_DYED_HAIR_CHANCE = 0.15

# Columns of part_weights.
_HEAD_PART = 2
_ARM_PARTS = [6, 7, 8, 12, 13, 14]

# Where a garment may end, from 0 at the shoulder or hip to 1 at the wrist or ankle.
# -1 is sleeveless, and a repeated length is drawn more often.
_SLEEVE_LENGTHS = [-1, 0.3, 0.4, 0.7, 0.97, 0.97]
_TROUSER_LENGTHS = [0.25, 0.45, 0.98, 0.98, 0.98]

_TEXTURE_SIDE = 48  # pixels


class Outfit(NamedTuple):
    """How a body's ``N`` vertices look."""

    colours: np.ndarray
    """``[N, 3]``, from 0 to 1."""
    thickness: np.ndarray
    """``[N]``: how far the surface stands out from the skin, in metres."""


class _Garment(NamedTuple):
    covers: np.ndarray
    """``[N]``: a mask of the vertices."""
    chance: float
    """The probability that the garment is worn."""
    max_thickness: float


class _FaceMark(NamedTuple):
    """An ellipse on both sides of the face, in metres from the nose, and its factor on colours."""

    x: float
    y: float
    half_width: float
    half_height: float
    tint: float | tuple[float, float, float]


_EYES = _FaceMark(x=0.032, y=0.036, half_width=0.013, half_height=0.006, tint=0.25)
_BROWS = _FaceMark(x=0.034, y=0.055, half_width=0.022, half_height=0.005, tint=0.45)
_LIPS = _FaceMark(x=0.0, y=-0.035, half_width=0.025, half_height=0.009, tint=(0.85, 0.55, 0.55))


class Wardrobe:
    """Dresses ``body``, on which it finds the trunk, limbs, scalp and face."""

    def __init__(self, body: Body) -> None:
        self._vertices = body.vertices.numpy()
        parts = part_weights(body).numpy()
        self._is_head = parts[:, _HEAD_PART] > 0.3
        self._is_arm = parts[:, _ARM_PARTS].sum(1) > 0.5

        landmarks = (landmark_regressor(body) @ body.vertices).numpy()
        shoulder = landmarks[LANDMARKS.index("left_shoulder")]
        arm = landmarks[LANDMARKS.index("left_wrist")] - shoulder
        hip_height = landmarks[LANDMARKS.index("left_hip"), 1]
        ankle_height = landmarks[LANDMARKS.index("left_ankle"), 1]

        # The right half is mirrored onto the left, so that one side's landmarks serve both.
        folded = np.column_stack([np.abs(self._vertices[:, 0]), self._vertices[:, 1:]])
        # From 0 at the shoulder or hip to 1 at the wrist or ankle.
        self._along_arm = (folded - shoulder) @ arm / np.square(arm).sum()
        self._along_leg = (hip_height - folded[:, 1]) / (hip_height - ankle_height)

        from_nose = folded - landmarks[LANDMARKS.index("nose")]
        self._beside_nose = from_nose[:, 0]
        self._above_nose = from_nose[:, 1]
        self._behind_nose = -from_nose[:, 2]

    def dress(self, photo: Image.Image, random: np.random.Generator) -> Outfit:
        """A random outfit, some of whose cloth may be patterned with ``photo``."""
        skin = _PALE_SKIN + (_DARK_SKIN - _PALE_SKIN) * random.random() ** 1.6
        num_vertices = len(self._vertices)
        outfit = Outfit(colours=np.tile(skin, (num_vertices, 1)), thickness=np.zeros(num_vertices))

        for garment in self._garments(random):
            if random.random() < garment.chance:
                self._put_on(outfit, garment, photo, random)
        self._add_hair(outfit, random)
        self._paint_face(outfit)
        return outfit

    def _garments(self, random: np.random.Generator) -> list[_Garment]:
        """Trousers, a top and shoes, of random lengths."""
        waist = random.uniform(-0.16, 0.06)
        sleeve_end = random.choice(_SLEEVE_LENGTHS)
        trouser_end = random.choice(_TROUSER_LENGTHS)
        shoe_start = random.uniform(0.88, 1.0)

        trunk_and_legs = ~(self._is_arm | self._is_head)
        trousers = trunk_and_legs & (self._along_leg >= waist) & (self._along_leg < trouser_end)
        trunk = trunk_and_legs & (self._along_leg < waist)
        sleeves = self._is_arm & (self._along_arm < sleeve_end)
        shoes = trunk_and_legs & (self._along_leg > shoe_start)
        return [
            _Garment(trousers, chance=1.0, max_thickness=0.025),
            _Garment(trunk | sleeves, chance=0.95, max_thickness=0.03),
            _Garment(shoes, chance=0.92, max_thickness=0.015),
        ]

    def _put_on(
        self, outfit: Outfit, garment: _Garment, photo: Image.Image, random: np.random.Generator
    ) -> None:
        covered = garment.covers
        outfit.colours[covered] = self._cloth(photo, random)[covered]
        thickness = garment.max_thickness * random.random()
        bulges = 1 + 0.4 * self._waves(random, frequency=15)
        outfit.thickness[covered] = thickness * bulges[covered]

    def _cloth(self, photo: Image.Image, random: np.random.Generator) -> np.ndarray:
        """``[N, 3]``: a plain colour, stripes or a piece of the photo, shaded by folds."""
        brightness = random.random()
        saturation = random.random()
        base = brightness * (1 - saturation * random.random(3))
        colours = np.tile(base, (len(self._vertices), 1))

        pattern = random.random()
        if pattern < 0.3:
            printed = self._tiled_photo(photo, random)
            colours += random.uniform(0.4, 1) * (printed - colours)
        elif pattern < 0.4:
            axis = random.integers(2)
            stripes = np.sin(self._vertices[:, axis] * random.uniform(30, 90))
            colours[stripes > 0] = random.random(3)

        folds = 1 + 0.12 * self._waves(random, frequency=40)
        return colours * folds[:, None]

    def _tiled_photo(self, photo: Image.Image, random: np.random.Generator) -> np.ndarray:
        """``[N, 3]``: the photo, shrunk and repeated over the body as seen from the front."""
        texture = np.asarray(photo.resize((_TEXTURE_SIDE, _TEXTURE_SIDE))) / 255
        pixels_per_metre = random.uniform(10, 50)
        shift = random.uniform(0, _TEXTURE_SIDE, 2)
        texels = self._vertices[:, :2] * pixels_per_metre + shift
        x, y = (texels.astype(int) % _TEXTURE_SIDE).T
        return texture[y, x]

    def _waves(self, random: np.random.Generator, frequency: float) -> np.ndarray:
        """``[N]``: smooth noise, from three waves of about ``frequency`` radians a metre."""
        directions = random.normal(0, frequency, (3, 3)).astype(np.float32)
        phases = random.uniform(0, 7, (3, 1)).astype(np.float32)
        return np.sin(directions.T @ self._vertices.T + phases).sum(0) / 2

    def _add_hair(self, outfit: Outfit, random: np.random.Generator) -> None:
        hairline = random.uniform(0.065, 0.09)
        length_at_back = random.uniform(0, 0.15)
        on_top = self._above_nose > hairline
        at_back = (self._behind_nose > 0.11) & (self._above_nose > -length_at_back)
        hair = self._is_head & (on_top | at_back)

        if random.random() < _DYED_HAIR_CHANCE:
            outfit.colours[hair] = random.random(3)
        else:
            outfit.colours[hair] = random.random() ** 3 * _BLOND_HAIR
        outfit.thickness[hair] = random.uniform(0.003, 0.025)

    def _paint_face(self, outfit: Outfit) -> None:
        face = self._is_head & (self._behind_nose < 0.07)
        for mark in (_EYES, _BROWS, _LIPS):
            x = (self._beside_nose - mark.x) / mark.half_width
            y = (self._above_nose - mark.y) / mark.half_height
            outfit.colours[face & (np.hypot(x, y) < 1)] *= mark.tint
