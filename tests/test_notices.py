"""Commands hide what their user can do nothing about, and nothing else."""

import http.server
import threading

import numpy as np
import pytest

from examples.lift_keypoints import walking_keypoints
from tests.photos import write_coco
from tests.processes import notices, python, quiet_python

HIDE = "from meshgraph.notices import hide_notices; hide_notices()\n"

IMPORT_EVERYTHING = """
import importlib, logging, os, pkgutil, warnings

# These set filters of their own.
import hydra, lightning, matplotlib.figure, numba, scipy.spatial, torch_geometric, trimesh

def settings():
    log = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    return list(warnings.filters), os.environ.get("PYTHONWARNINGS"), log.level

before = settings()
import meshgraph
for module in pkgutil.walk_packages(meshgraph.__path__, "meshgraph."):
    if "triton" not in module.name and ".gpu" not in module.name:
        importlib.import_module(module.name)
assert settings() == before, settings()
"""


def test_importing_the_library_hides_nothing(tmp_path):
    pytest.importorskip("lightning")
    result = python(tmp_path, "-c", IMPORT_EVERYTHING)
    assert result.returncode == 0, result.stderr


def test_the_users_own_filters_come_first(tmp_path):
    result = python(tmp_path, "-W", "default::FutureWarning", "-c", HIDE + "import torch_geometric")
    assert "`torch.jit.script` is" in result.stderr


def test_a_command_shows_only_the_warning_about_its_input(tmp_path):
    folder = tmp_path / "keypoints"
    folder.mkdir()
    for frame, joints in enumerate(walking_keypoints()[:10].numpy()):
        pixels = 500 + joints[:, :2] * [200, -200]
        keypoints = np.pad(pixels, [(0, 0), (0, 1)], constant_values=1).flatten().tolist()
        text = f'{{"people": [{{"pose_keypoints_2d": {keypoints}}}]}}'
        (folder / f"{frame}.json").write_text(text)
    (folder / "5.json").write_text("{")
    result = python(tmp_path, "-m", "meshgraph", "lift", folder, "-o", "take.bvh")
    assert result.returncode == 0, result.stderr
    (line,) = notices(result.stderr)
    assert line.startswith("warning: 1 of 10 files")


def test_recovering_from_a_photo_is_quiet(tmp_path):
    pytest.importorskip("timm")
    photo = write_coco(tmp_path / "photos", count=1) / "0.jpg"
    quiet_python(tmp_path, "-m", "meshgraph", "recover", photo, "-o", "meshes")
    assert list((tmp_path / "meshes").glob("*.obj"))


def test_ranks_above_a_kernels_own_are_quiet(tmp_path):
    code = (
        "import torch, meshgraph.nn\n"
        "print(meshgraph.nn.TuckerConv2d.from_conv(torch.nn.Conv2d(3, 96, 3), (3, 48)).ranks)"
    )
    assert quiet_python(tmp_path, "-c", HIDE + code) == "(3, 48)\n"


class _Hub(http.server.BaseHTTPRequestHandler):
    """Has no files, and attaches two warnings to its answer."""

    def do_HEAD(self):
        self.send_response(404)
        self.send_header(
            "X-HF-Warning",
            "unauthenticated; Warning: You are sending unauthenticated requests to the HF Hub.",
        )
        self.send_header("X-HF-Warning", "moved; This repository has moved.")
        self.end_headers()


def test_of_the_hubs_warnings_only_the_request_to_log_in_is_hidden(tmp_path):
    pytest.importorskip("huggingface_hub")
    code = "import huggingface_hub; huggingface_hub.file_exists('a/b', 'c')"
    with http.server.HTTPServer(("127.0.0.1", 0), _Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        shown = python(tmp_path, "-c", code, **variables).stderr
        hidden = python(tmp_path, "-c", HIDE + code, **variables).stderr
        hub.shutdown()
    assert "unauthenticated" in shown
    assert "unauthenticated" not in hidden
    assert "has moved" in hidden
