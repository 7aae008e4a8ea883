"""Trains a lifter on your own folder of BVH files, and scores it on the files that it held out.

python examples/train_lifter.py FOLDER [steps=500 and other Hydra overrides]
"""

import argparse
import subprocess
import sys
from pathlib import Path


def meshgraph(*words: str) -> None:
    """Shows a command and runs it. If it fails, so does this script."""
    print("$ meshgraph", *words, flush=True)
    status = subprocess.call([sys.executable, "-m", "meshgraph", *words])
    if status != 0:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*", default=["steps=500"])
    args = parser.parse_args()

    data = f'data.root="{args.folder}"'
    run = "runs/my_lifter"
    meshgraph("train", data, f"output={run}", *args.overrides)
    meshgraph("evaluate", data, "+data.test.part=validation", f"checkpoint={run}/best.safetensors")
    print(f"Use it: meshgraph lift KEYPOINTS -o take.bvh --checkpoint {run}/best.safetensors")


if __name__ == "__main__":
    main()
