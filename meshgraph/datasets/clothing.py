"""Random skin, hair and clothes for a body, as a colour and a thickness at each vertex."""

import numpy as np
from PIL import Image

from meshgraph.graphs import Body
from meshgraph.graphs.reposing import LANDMARKS, landmark_regressor, part_weights

_PALE, _DARK = np.array([0.96, 0.78, 0.68]), np.array([0.3, 0.19, 0.14])


class Wardrobe:
    """Knows where on ``body`` the trunk, limbs and scalp are."""

    def __init__(self, body: Body) -> None:
        self.vertices, parts = body.vertices.numpy(), part_weights(body).numpy()
        self.at = dict(
            zip(LANDMARKS.names, (landmark_regressor(body) @ body.vertices).numpy(), strict=True)
        )
        folded = np.column_stack([np.abs(self.vertices[:, 0]), self.vertices[:, 1:]])
        shoulder, wrist, hip, ankle = (
            self.at[f"left_{n}"] for n in ("shoulder", "wrist", "hip", "ankle")
        )
        self.is_head, self.is_arm = parts[:, 2] > 0.3, parts[:, [6, 7, 8, 12, 13, 14]].sum(1) > 0.5
        # From 0 at a limb's root to 1 at the wrist or ankle.
        self.along_arm = (
            (folded - shoulder) @ (wrist - shoulder) / np.square(wrist - shoulder).sum()
        )
        self.along_leg = (hip[1] - folded[:, 1]) / (hip[1] - ankle[1])
        self.face = folded - self.at["nose"]

    def _cloth(self, photo: Image.Image, random: np.random.Generator) -> np.ndarray:
        """A plain colour, stripes or a piece of the photo, with folds."""
        base = random.random() * (1 - random.random() * random.random(3))
        colours, kind = np.tile(base, (len(self.vertices), 1)), random.random()
        if kind < 0.3:
            texture = np.asarray(photo.resize((48, 48))) / 255
            places = (
                self.vertices[:, :2] * random.uniform(10, 50) + random.uniform(0, 48, 2)
            ).astype(int) % 48
            colours += random.uniform(0.4, 1) * (texture[places[:, 1], places[:, 0]] - colours)
        elif kind < 0.4:
            stripes = np.sin(self.vertices[:, random.integers(2)] * random.uniform(30, 90))
            colours[stripes > 0] = random.random(3)
        return colours * (1 + 0.12 * self._waves(random, 40))[:, None]

    def _waves(self, random: np.random.Generator, frequency: float) -> np.ndarray:
        directions = random.normal(0, frequency, (3, 3)).astype("f4")
        phases = random.uniform(0, 7, (3, 1)).astype("f4")
        return np.sin(directions.T @ self.vertices.T + phases).sum(0) / 2

    def dress(
        self, photo: Image.Image, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Colours ``[N, 3]`` from 0 to 1, and how far the surface stands out ``[N]``, in metres."""
        skin = _PALE + (_DARK - _PALE) * random.random() ** 1.6
        colours, thickness = np.tile(skin, (len(self.vertices), 1)), np.zeros(len(self.vertices))
        body, waist = ~(self.is_arm | self.is_head), random.uniform(-0.16, 0.06)
        sleeve, hem = (
            random.choice([-1, 0.3, 0.4, 0.7, 0.97, 0.97]),
            random.choice([0.25, 0.45, 0.98, 0.98, 0.98]),
        )
        top = body & (self.along_leg < waist) | self.is_arm & (self.along_arm < sleeve)
        for worn, chance, loose in (
            (body & (self.along_leg >= waist) & (self.along_leg < hem), 1.0, 0.025),
            (top, 0.95, 0.03),
            (body & (self.along_leg > random.uniform(0.88, 1.0)), 0.92, 0.015),
        ):
            if random.random() < chance:
                colours[worn] = self._cloth(photo, random)[worn]
                thickness[worn] = (
                    loose * random.random() * (1 + 0.4 * self._waves(random, 15))[worn]
                )
        side, up, back = self.face[:, 0], self.face[:, 1], -self.face[:, 2]
        hair = self.is_head & (
            (up > random.uniform(0.065, 0.09)) | (back > 0.11) & (up > -random.uniform(0, 0.15))
        )
        shade = (
            random.random(3)
            if random.random() < 0.15
            else random.random() ** 3 * np.array([0.8, 0.62, 0.4])
        )
        colours[hair], thickness[hair] = shade, random.uniform(0.003, 0.025)
        front = self.is_head & (back < 0.07)
        for (x, y, wide, tall), tint in (
            ((0.032, 0.036, 0.013, 0.006), 0.25),  # eyes
            ((0.034, 0.055, 0.022, 0.005), 0.45),  # brows
            ((0.0, -0.035, 0.025, 0.009), [0.85, 0.55, 0.55]),  # lips
        ):
            colours[front & (np.hypot((side - x) / wide, (up - y) / tall) < 1)] *= tint
        return colours, thickness
