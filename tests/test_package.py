"""The project as a user meets it: imports, examples and docs."""

import inspect
import pkgutil
import re
import shlex
import sys

import pytest
import trimesh

from meshgraph import cli
from meshgraph.cli import parser
from tests.processes import ROOT, python, quiet_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_importing_layers_adds_no_heavy_package_to_pyg():
    code = (
        "import sys, torch_geometric.nn; old = set(sys.modules); import meshgraph.nn; "
        "print(*set(sys.modules) - old)"
    )
    added = {name.split(".")[0] for name in python(ROOT, "-c", code).stdout.split()}
    assert "meshgraph" in added
    assert not added & {
        "timm",
        "lightning",
        "hydra",
        "matplotlib",
        "numba",
        "llvmlite",
        "triton",
        "trimesh",
    }


def test_quickstart_learns_and_prints_once(tmp_path):
    trimesh.creation.icosphere(3).export(tmp_path / "ball.ply")
    output = quiet_python(tmp_path, ROOT / "examples/quickstart.py", "ball.ply", "--steps", 80)
    assert output.count("Training step") == 1
    noisy, _, denoised = map(float, re.findall(r"error (\d\.\d+)", output))
    assert denoised < 0.7 * noisy
    assert (tmp_path / "quickstart.png").read_bytes().startswith(b"\x89PNG")
    missing = python(tmp_path, ROOT / "examples/quickstart.py", "absent.obj")
    assert missing.returncode == 1
    assert "absent.obj" in missing.stderr
    assert "Traceback" not in missing.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_docs_run_and_link(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    scope = {}  # a page's blocks build on each other
    for block in re.findall(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE):
        exec(block, scope)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def documented_commands():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    for block in re.findall(r"^```bash\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE):
        for line in block.replace("$BODY", "data.smpl=a data.regressor=b").splitlines():
            if line.startswith("meshgraph ") and "..." not in line:
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize("words", [*documented_commands()], ids=" ".join)
def test_documented_commands_are_accepted(words):
    """They need a user's files, so they are parsed here, and run in a small form by other tests."""
    if words[0] not in ("train", "evaluate"):
        options = vars(parser._parser().parse_args(words))
        inspect.signature(pkgutil.resolve_name(options.pop("function"))).bind(**options)
        return
    hydra = pytest.importorskip("hydra")
    overrides = words[1:]
    if "-m" in overrides:  # of a sweep, the first job
        overrides.remove("-m")
        overrides = [word if "[" in word else word.split(",")[0] for word in overrides]
    with hydra.initialize_config_dir(str(ROOT / "configs")):
        config = hydra.compose(words[0], overrides)
    assert not pytest.importorskip("omegaconf").OmegaConf.missing_keys(config)


def test_ci_runs_the_readmes_test_command_on_the_required_python():
    version = (ROOT / ".python-version").read_text().strip()
    readme = (ROOT / "README.md").read_text()
    (command,) = re.findall(r"^python.*pytest.*$", readme, flags=re.MULTILINE)
    assert command.startswith(f"python{version} ")
    assert set(command.split(" && ")) <= set((ROOT / ".ci/run").read_text().splitlines())
    assert f"python_requires = >={version}," in (ROOT / "setup.cfg").read_text()


def test_help_imports_no_torch():
    imports = python(ROOT, "-X", "importtime", "-m", "meshgraph", "--help").stderr
    assert "meshgraph.cli" in imports and "torch" not in imports


@pytest.mark.parametrize(
    ("package", "command", "extra"),
    [
        ("timm", "detect a.mp4 -o a.bvh --trunk .", "vision"),
        ("av", "capture a.mp4 -o a.bvh", "vision"),
        ("hydra", "train", "train"),
    ],
)
def test_a_missing_extra_is_named(package, command, extra, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mp4").write_text("a")
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "hydra.core.hydra_config", raising=False)
    with pytest.raises(SystemExit, match=rf"needs {package}.*\[{extra}\]"):
        cli.main(command.split())
