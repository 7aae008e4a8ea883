"""Writes a track ``[T, J, 3]`` into a folder as each detector does, for the readers' tests.

Each function returns the path to read.
"""

import json

import numpy as np

from meshgraph.graphs import Skeleton


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def write_openpose_frames(folder, people_by_frame, name="clip_{}_keypoints.json"):
    for frame, poses in people_by_frame.items():
        people = [{"pose_keypoints_2d": pose.ravel().tolist()} for pose in poses]
        write_json(folder / name.format(frame), {"version": 1.3, "people": people})
    return folder


def write_openpose(folder, track):
    return write_openpose_frames(folder, {frame: [pose] for frame, pose in enumerate(track)})


def alphapose_results(track):
    """The last frame comes first, so that a reader must sort them."""
    results = [
        {"image_id": f"{frame}.jpg", "keypoints": pose.ravel().tolist()}
        for frame, pose in enumerate(track)
    ]
    return results[::-1]


def write_alphapose(folder, track):
    return write_json(folder / "a.json", alphapose_results(track))


def mmpose_frames(track):
    frames = []
    for frame_id, pose in enumerate(track, 1):
        instance = {"keypoints": pose[:, :2].tolist(), "keypoint_scores": pose[:, 2].tolist()}
        frames.append({"frame_id": frame_id, "instances": [instance]})
    return frames


def write_mmpose(folder, track):
    return write_json(folder / "a.JSON", {"meta_info": {}, "instance_info": mmpose_frames(track)})


def write_old_mmpose(folder, track):
    return write_json(folder / "a.json", mmpose_frames(track))


def write_coco(folder, track):
    """The images' ids run backwards, so that only their file names give the order."""
    images = []
    annotations = []
    for frame, pose in enumerate(track):
        image_id = 900 - 7 * frame
        images.append({"id": image_id, "file_name": f"take2/{frame:04}.png"})
        annotations.append({"image_id": image_id, "keypoints": pose.ravel().tolist()})

    categories = [{"keypoints": Skeleton.named("coco17").names}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return write_json(folder / "a.json", content)


def write_npy(folder, track):
    path = folder / "a.NPY"
    with path.open("wb") as file:  # given the path, np.save would add ".npy"
        np.save(file, track[:, None])
    return path


def write_npz(folder, track):
    path = folder / "a.npz"
    np.savez(path, keypoints=track[..., :2], scores=track[..., 2])
    return path


WRITERS = {
    "openpose": write_openpose,
    "alphapose": write_alphapose,
    "mmpose": write_mmpose,
    "old mmpose": write_old_mmpose,
    "coco": write_coco,
    "npy": write_npy,
    "npz": write_npz,
}
"""Add a new format here, and it is tested against the others."""
