"""Turns a video into a BVH file, step by step. Without one it films the bundled body.

python -m examples.video_to_bvh [VIDEO] [-o FOLDER]
"""

import argparse
from pathlib import Path

from meshgraph.notices import hide_notices

hide_notices()  # PyG warns when it is imported

import numpy as np
import torch
from tqdm import tqdm

import meshgraph
from examples.walking_film import FPS, walking_frames
from meshgraph.graphs import Skeleton
from meshgraph.io import Video, write_bvh
from meshgraph.io.video import write_video
from meshgraph.pipelines.motion import lift_track
from meshgraph.pipelines.rotation_fitting import fit_animation
from meshgraph.viz.preview import save_preview

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("video", nargs="?", type=Path)
parser.add_argument("-o", "--output", type=Path, default=Path("walk"))
args = parser.parse_args()
if args.video is None:
    args.video = args.output / "film.mp4"
    write_video(args.video, walking_frames(), FPS)

# This takes the most confident detection in each frame. `meshgraph capture` tracks everyone.
clip = Video(args.video)
nobody = np.zeros((17, 3))  # COCO keypoints with a confidence of 0
track = []
for frame in tqdm(clip.frames(longest=1280), total=clip.length, disable=None):
    people = meshgraph.detect(frame, "fast")
    track.append(people[0] if len(people) else nobody)

keypoints = np.stack(track)
motion = lift_track(keypoints, "coco17", clip.fps)
animation = fit_animation(torch.from_numpy(motion.world), clip.fps)
write_bvh(args.output / "take.bvh", animation)
save_preview(args.output / "take.png", keypoints, Skeleton.named("coco17"), motion.world, clip.fps)
print(
    f"Found a person in {motion.found.sum()} of {len(track)} frames; "
    f"wrote take.bvh to {args.output}"
)
