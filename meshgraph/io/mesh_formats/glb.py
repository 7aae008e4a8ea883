"""Binary glTF, through trimesh, which is slow to import and so is imported when it is needed."""

import io
import json
import struct
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from meshgraph.io.mesh_formats.polygons import Polygons

if TYPE_CHECKING:
    import trimesh

# "glTF", the version (skipped), the file's size, and the size and type (skipped) of the JSON chunk.
_HEADER = struct.Struct("<4s4xII4x")
_COMPRESSIONS = ("draco", "meshopt", "quantization")  # parts of the extensions' names
_TRIANGLE_FAN_MODE = 6


def parse(content: bytes) -> Polygons:
    """All of the scene's meshes, in world space."""
    import trimesh

    try:
        _check_supported(_read_json_chunk(content))
        scene = trimesh.load_scene(io.BytesIO(content), "glb", process=False, skip_materials=True)
    except ValueError:
        raise
    except Exception as error:  # trimesh has no error type of its own
        raise ValueError(f"it is damaged ({error!r})") from error
    return _join_meshes(scene)


def serialize(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    import trimesh

    mesh = trimesh.Trimesh(vertices, faces, process=False)
    return trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh))


def _read_json_chunk(content: bytes) -> dict[str, Any]:
    if len(content) < _HEADER.size or not content.startswith(b"glTF"):
        raise ValueError("it does not start with 'glTF'")
    _, file_size, json_size = _HEADER.unpack_from(content)
    if file_size > len(content):
        raise ValueError(f"it is cut short: {len(content):,} of {file_size:,} bytes")
    return json.loads(content[_HEADER.size : _HEADER.size + json_size])


def _check_supported(gltf: dict[str, Any]) -> None:
    """Refuses what trimesh would turn into zeros, or leave out, with no more than a log line."""
    for extension in gltf.get("extensionsRequired", []):
        if any(compression in extension for compression in _COMPRESSIONS):
            raise ValueError(f"it is compressed with {extension}; export it without compression")

    for mesh in gltf.get("meshes", []):
        for primitive in mesh["primitives"]:
            positions = gltf["accessors"][primitive["attributes"]["POSITION"]]
            if "sparse" in positions or "bufferView" not in positions:
                raise ValueError("its positions are in a sparse accessor, which is not supported")
            if primitive.get("mode") == _TRIANGLE_FAN_MODE:
                raise ValueError("it has triangle fans; export it with plain triangles")


def _instances(scene: "trimesh.Scene") -> list[tuple[np.ndarray, Any]]:
    """The transform ``[4, 4]`` and the geometry of each node, in the file's order of geometries."""
    transforms: dict[Hashable, list[np.ndarray]] = {name: [] for name in scene.geometry}
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        transforms[name].append(transform)

    instances = []
    for name, geometry in scene.geometry.items():
        instances += [(transform, geometry) for transform in transforms[name]]
    return instances


def _join_meshes(scene: "trimesh.Scene") -> Polygons:
    import trimesh

    vertex_blocks = [np.zeros((0, 3))]
    corner_blocks = [np.zeros(0, np.int64)]
    first_vertex = 0  # the index, in the joined mesh, of the latest block's first vertex
    for transform, mesh in _instances(scene):
        if not isinstance(mesh, trimesh.Trimesh):  # points or lines
            continue
        if mesh.faces.size and mesh.faces.max() >= len(mesh.vertices):
            raise ValueError(f"a face names vertex {mesh.faces.max()} of {len(mesh.vertices)}")

        # trimesh makes a mesh for each material, and each repeats the vertices that they share.
        vertices = trimesh.transform_points(mesh.vertices, transform)
        if not np.array_equal(vertices, vertex_blocks[-1]):
            first_vertex += len(vertex_blocks[-1])
            vertex_blocks.append(vertices)

        is_mirrored = np.linalg.det(transform) < 0
        faces = mesh.faces[:, ::-1] if is_mirrored else mesh.faces
        corner_blocks.append(faces.ravel() + first_vertex)

    corners = np.concatenate(corner_blocks)
    sizes = np.full(len(corners) // 3, 3)
    return Polygons(np.concatenate(vertex_blocks), corners, sizes)
