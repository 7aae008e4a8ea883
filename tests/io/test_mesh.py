"""OBJ, PLY and GLB files, whole and damaged."""

import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgraph.io import files, read_mesh, write_mesh

POINTS = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [9, 9, 9], [0, 1, 0], [0.5, 2, 0]]  # one is in no face
POLYGONS = [[4, 2, 5], [0, 1, 2, 4]]
TRIANGLES = [[4, 2, 5], [0, 1, 2], [0, 2, 4]]
OBJ = """# café
v 0 0 0 0.5 0.5 0.5
v 1 0 0
v 1e0 1 0
v 9 9 9
v 0 1 0
vt 0 0
vt 1 1
usemtl a
v .5 +2 0 # tip
f -2/1 -4/1 \\
  -1/1
o other
usemtl b
f 1/2/1 2//1 3/2 5//
"""
PLY_HEADER = """ply
format {} 1.0
comment café
element vertex 6
property uchar red
property float x
property float y
property double z
element face 2
property list uchar int vertex_indices
property short material
end_header
"""
PLY_VERTICES = "".join(f"7 {x} {y} {z}\n" for x, y, z in POINTS)
PLY_FACES = "3 4 2 5 1\n4 0 1 2 4 1\n"
PLY = PLY_HEADER.format("ascii") + PLY_VERTICES + PLY_FACES
GLB = trimesh.creation.box().export(file_type="glb")


def binary_ply(byte_order):
    """The same mesh as ``PLY``. ``byte_order`` is ``"<"`` or ``">"``."""
    encoding = "binary_little_endian" if byte_order == "<" else "binary_big_endian"
    content = PLY_HEADER.format(encoding).encode()
    for point in POINTS:
        content += struct.pack(f"{byte_order}Bffd", 10, *point)
    for polygon in POLYGONS:
        content += struct.pack(f"{byte_order}B{len(polygon)}ih", len(polygon), *polygon, 1)
    return content


def compressed_glb():
    """Only as much of one as says that it is compressed."""
    description = b'{"extensionsRequired": ["KHR_draco_mesh_compression"]}'
    header = struct.pack("<4sIII4s", b"glTF", 2, 20, len(description), b"JSON")
    return header + description


def read(folder, name, content):
    """Reads text or bytes as a file of that name."""
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_mesh(folder / name)


def assert_is_sample(mesh):
    assert mesh.pos.tolist() == POINTS
    assert mesh.face.T.tolist() == TRIANGLES
    assert mesh.num_edges == 14


@pytest.mark.parametrize(("suffix", "text"), [("obj", OBJ), ("ply", PLY)], ids=["obj", "ply"])
@pytest.mark.parametrize(
    "save",
    [
        str,
        str.upper,
        str.rstrip,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: "\n" + text.replace("\\\n", "").replace("\n", " \n\n  "),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252"),
    ],
)
def test_text_as_people_save_it(tmp_path, suffix, text, save):
    assert_is_sample(read(tmp_path, f"mön maillage.{suffix.upper()}", save(text)))


@pytest.mark.parametrize("byte_order", "<>")
def test_binary_ply_with_mixed_polygons(tmp_path, byte_order):
    assert_is_sample(read(tmp_path, "a.ply", binary_ply(byte_order)))


@given(
    suffix=st.sampled_from(["obj", "ply", "glb"]),
    seed=st.integers(0, 99),
    scale=st.sampled_from([1e-20, 1.0, 1e20]),
)
def test_round_trip(tmp_path_factory, suffix, seed, scale):
    torch.manual_seed(seed)
    vertices = scale * torch.randn(20, 3)
    vertices[3] = vertices[4]
    faces = torch.randint(18, (15, 3))  # the last two vertices are in no face
    path = tmp_path_factory.mktemp("mesh") / "new" / f"a.{suffix}"
    write_mesh(path, vertices, faces)
    write_mesh(path, read_mesh(path))

    mesh = read_mesh(path)
    assert torch.equal(mesh.pos, vertices)
    assert torch.equal(mesh.face.T, faces)

    welded = read_mesh(path, weld=True)
    assert welded.num_nodes == 19
    assert torch.equal(welded.pos[welded.face], mesh.pos[mesh.face])


def test_a_glb_scene_is_read_in_world_space(tmp_path):
    box = trimesh.creation.box()
    mirror_stretch_and_shift = [[-2, 0, 0, 5], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    scene = trimesh.Scene()
    scene.add_geometry(box)
    scene.add_geometry(box, transform=mirror_stretch_and_shift)

    mesh = read(tmp_path, "a.glb", scene.export(file_type="glb"))

    assert mesh.num_nodes == 16
    assert mesh.pos[:, 0].max() == 6
    # A box that is inside out would count as negative.
    assert trimesh.Trimesh(mesh.pos, mesh.face.T, process=False).volume == pytest.approx(3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.stl", "solid", "must end in"),
        ("a.obj", "", "empty"),
        ("a.obj", PLY, "no 'v x y z' lines"),
        ("a.obj", OBJ.encode("utf-16"), "UTF-8"),
        ("a.obj", "v 0 0 0\n", "no faces"),
        ("a.obj", OBJ.replace(".5 +2", "0,5 2"), "line 10.*0,5"),
        ("a.obj", OBJ + "f 1 2", "line 16.*three"),
        ("a.obj", OBJ + "f 0 1 2", "counts them from 1"),
        ("a.obj", OBJ + "f 1 2 -7", "names no vertex"),
        ("a.obj", OBJ + "f 1 2 7", "there are 6 vertices"),
        ("a.obj", OBJ.replace("9 9 9", "nan 0 0"), "vertex 3.*not finite"),
        ("a.ply", OBJ, "no header"),
        ("a.ply", PLY[:-5], "cut short.*face"),
        ("a.ply", binary_ply("<")[:-1], "cut short.*face"),
        ("a.ply", PLY.replace("vertex 6", "vertex 4000000000"), "cut short.*vertex"),
        ("a.ply", PLY.replace("face 2", "face 4000000000"), "cut short.*face"),
        ("a.ply", PLY.replace("face 2", "face 1"), "more data"),
        ("a.ply", PLY.replace("float x", "real x"), "header line 6"),
        ("a.ply", PLY.replace("3 4 2 5", "3 4 2.5 5"), "whole number"),
        ("a.glb", OBJ, "glTF"),
        ("a.glb", GLB[:-9], "cut short"),
        ("a.glb", compressed_glb(), "draco"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_files_are_named(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


SAMPLES = [("obj", OBJ.encode()), ("ply", PLY.encode()), ("ply", binary_ply("<")), ("glb", GLB)]


@settings(max_examples=300)
@given(sample=st.sampled_from(SAMPLES), data=st.data())
def test_damage_gives_a_valid_mesh_or_a_value_error(tmp_path_factory, sample, data):
    suffix, content = sample
    start = data.draw(st.integers(0, len(content)))
    added = data.draw(st.binary(max_size=3))
    removed = data.draw(st.integers(0, 3))
    damaged = content[:start] + added + content[start + removed :]

    try:
        mesh = read(tmp_path_factory.getbasetemp(), f"damaged.{suffix}", damaged)
    except ValueError:
        return
    assert mesh.validate()
    assert mesh.pos.isfinite().all()


def test_size_limit(tmp_path):
    with (tmp_path / "a.obj").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit"):
        read_mesh(tmp_path / "a.obj")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError("no space left")

    mesh = read(tmp_path, "a.obj", OBJ)
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        write_mesh(tmp_path / "a.obj", mesh)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [OBJ.encode()]


@pytest.mark.parametrize(
    ("name", "vertices", "triangles", "edges"),
    [
        ("cube_blender_uv.ply", 24, 12, 30),
        ("fuze.obj", 502, 1000, 1500),
        ("joined_tetrahedra.obj", 5, 8, 9),
        ("negative_indices.obj", 8, 12, 18),
        ("plane_holes.obj", 8519, 16747, 25291),
        ("polygonfaces.obj", 5, 3, 7),
        ("spot_control_mesh.obj", 188, 372, 558),
        ("spot_low_resolution.obj", 829, 1654, 2481),
    ],
)
def test_real_files(user_files, name, vertices, triangles, edges):
    path = user_files / "meshes" / name
    mesh = read_mesh(path)
    assert mesh.num_nodes == vertices
    assert mesh.face.shape[1] == triangles
    assert mesh.num_edges == 2 * edges

    if path.suffix == ".obj":
        vertex_lines = [line for line in path.read_text().splitlines() if line.startswith("v ")]
        expected = np.loadtxt(vertex_lines, usecols=(1, 2, 3))
        assert torch.equal(mesh.pos, torch.from_numpy(expected).float())
