"""Readers of photos and video, and the training data that is made of photos."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
from PIL import Image
from torch.nn.functional import pad

from benchmarks.survey.entry import Entry
from examples.lift_keypoints import walking_keypoints
from examples.walking_film import to_pixels, walking_frames
from meshgraph.datasets import CocoBodies, CocoPeople, MixedBodies, SyntheticBodies, read_coco
from meshgraph.graphs import Body, Skeleton
from meshgraph.io import Video, read_image
from meshgraph.io.video import write_video

_FRAME = 45  # the frame of the walking film that serves as a photo
_BOX = [260, 55, 130, 260]  # x, y, width and height of the walker in that frame


def _coco_json(photo: Path, count: int) -> str:
    """A COCO file that names the walker's photo ``count`` times."""
    xy = to_pixels(walking_keypoints()[_FRAME])[:, :2]
    points = pad(xy, (0, 1), value=2)  # COCO's flag for a visible keypoint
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
    frames = list(walking_frames())
    width = round(1200 * scale**0.5)
    large_photo = folder / "large.jpg"
    frames[_FRAME].resize((width, width * 3 // 4)).save(large_photo)
    yield Entry(
        name="read_image",
        size=f"{width:,} pixels wide",
        call=partial(read_image, large_photo),
        baseline_name="Pillow",
        baseline=partial(_decode_photo, large_photo),
    )

    film = folder / "film.mp4"
    write_video(film, frames[:30] * scale, 30)
    yield Entry(
        name="Video.frames",
        size=f"{30 * scale} frames",
        call=lambda: sum(1 for _ in Video(film).frames()),
        baseline_name="PyAV",
        baseline=partial(_decode_video, film),
    )

    photos = folder / "photos"
    photos.mkdir()
    photo = photos / "a.jpg"
    frames[_FRAME].save(photo)
    annotations_json = _coco_json(photo, 1000 * scale)
    (folder / "photos.json").write_text(annotations_json)
    yield Entry(
        name="read_coco",
        size=f"{1000 * scale:,} photos",
        call=partial(read_coco, photos),
        baseline_name="json.loads",
        baseline=partial(json.loads, annotations_json),
    )

    body = Body.default()
    renders = SyntheticBodies(body, folder / "bvh", photos, vary=True)
    datasets = {
        "CocoPeople": CocoPeople(photos),
        "MixedBodies, photos": MixedBodies({"photos": CocoBodies(photos)}, body),
        "MixedBodies, renders": MixedBodies({"renders": renders}, body),
    }
    count = 2 * scale
    for name, dataset in datasets.items():
        yield Entry(
            name=name,
            size=f"{count} samples",
            call=partial(dataset.batch, seed=0, step=1, size=count),
            baseline_name="decoding as many",
            baseline=partial(_decode_photo, photo, times=count),
        )
