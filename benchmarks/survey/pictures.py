"""Readers of photos and video, and the training data that is made of photos."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
from PIL import Image
from torch.nn.functional import pad

from benchmarks.harness import Entry
from examples.lift_keypoints import walking_keypoints
from examples.walking_film import to_pixels, walking_frames
from meshgraph.datasets import CocoBodies, CocoPeople, MixedBodies, SyntheticBodies, read_coco
from meshgraph.graphs import Body, Skeleton
from meshgraph.io import Video, read_image
from meshgraph.io.video import write_video

_FRAME, _BOX = 45, [260, 55, 130, 260]


def _listing(photo: Path, count: int) -> str:
    """A COCO file that names the walker's photo ``count`` times."""
    points = pad(to_pixels(walking_keypoints()[_FRAME])[:, :2], (0, 1), value=2)
    person = {"category_id": 1, "keypoints": points.flatten().tolist(), "bbox": _BOX}
    labels = {
        "images": [{"id": i, "file_name": photo.name, "height": 360} for i in range(count)],
        "annotations": [person | {"image_id": i} for i in range(count)],
        "categories": [{"id": 1, "keypoints": Skeleton.named("coco17").names}],
    }
    return json.dumps(labels)


def _decode_video(path: Path) -> int:
    with av.open(path) as video:
        return sum(frame.to_ndarray(format="rgb24").size for frame in video.decode(video=0))


def _decode_photo(path: Path, times: int = 1) -> None:
    for _ in range(times):
        Image.open(path).load()


def entries(scale: int, folder: Path) -> Iterator[Entry]:
    frames, big, film = list(walking_frames()), folder / "big.jpg", folder / "film.mp4"
    side = round(1200 * scale**0.5)
    frames[_FRAME].resize((side, side * 3 // 4)).save(big)
    peer = partial(_decode_photo, big)
    yield "read_image", f"{side:,} pixels wide", partial(read_image, big), "Pillow", peer
    write_video(film, frames[:30] * scale, 30)
    size, peer = f"{30 * scale} frames", partial(_decode_video, film)
    yield "Video.frames", size, lambda: sum(1 for _ in Video(film).frames()), "PyAV", peer

    photos, photo = folder / "photos", folder / "photos" / "a.jpg"
    photos.mkdir()
    frames[_FRAME].save(photo)
    (folder / "photos.json").write_text(listing := _listing(photo, 1000 * scale))
    floor = partial(json.loads, listing)
    yield "read_coco", f"{1000 * scale:,} photos", partial(read_coco, photos), "json.loads", floor

    body, count = Body.default(), 2 * scale
    renders = SyntheticBodies(body, folder / "bvh", photos, vary=True)
    for name, data in {
        "CocoPeople": CocoPeople(photos),
        "MixedBodies, photos": MixedBodies({"photos": CocoBodies(photos)}, body),
        "MixedBodies, renders": MixedBodies({"renders": renders}, body),
    }.items():
        call, floor = partial(data.batch, 0, 1, count), partial(_decode_photo, photo, count)
        yield name, f"{count} samples", call, "decoding as many", floor
