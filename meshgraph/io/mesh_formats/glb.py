"""Binary glTF, through trimesh."""

import io
import json
import struct

import numpy as np

_TRIANGLE_FAN = 6


def _check(content: bytes) -> None:
    """Refuses what trimesh would turn into zeros, or leave out, with no more than a log line."""
    if len(content) < 20 or not content.startswith(b"glTF"):
        raise ValueError("it does not start with 'glTF'")
    declared, json_size = struct.unpack_from("<II", content, 8)
    if declared > len(content):
        raise ValueError(f"it is cut short: {len(content):,} of {declared:,} bytes")
    tree = json.loads(content[20 : 20 + json_size])
    for name in tree.get("extensionsRequired", []):
        if "draco" in name or "meshopt" in name or "quantization" in name:
            raise ValueError(f"it is compressed with {name}; export it without compression")
    for mesh in tree.get("meshes", []):
        for part in mesh["primitives"]:
            positions = tree["accessors"][part["attributes"]["POSITION"]]
            if "sparse" in positions or "bufferView" not in positions:
                raise ValueError("its positions are in a sparse accessor, which is not supported")
            if part.get("mode") == _TRIANGLE_FAN:
                raise ValueError("it has triangle fans; export it with plain triangles")


def parse(content: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All of the scene's meshes in world space: vertices, corners, and corner counts."""
    import trimesh

    try:
        _check(content)
        scene = trimesh.load_scene(io.BytesIO(content), "glb", process=False, skip_materials=True)
    except ValueError:
        raise
    except Exception as error:  # trimesh has no error type of its own
        raise ValueError(f"it is damaged ({error!r})") from error
    names = {name: place for place, name in enumerate(scene.geometry)}
    placed = sorted(
        (scene.graph[node] for node in scene.graph.nodes_geometry), key=lambda x: names[x[1]]
    )
    vertices, corners = [np.zeros((0, 3))], [np.zeros(0, np.int64)]
    start = 0
    for transform, name in placed:
        part = scene.geometry[name]
        if not isinstance(part, trimesh.Trimesh):
            continue
        if part.faces.size and part.faces.max() >= len(part.vertices):
            raise ValueError(f"a face names vertex {part.faces.max()} of {len(part.vertices)}")
        points = trimesh.transform_points(part.vertices, transform)
        if not np.array_equal(points, vertices[-1]):  # each material repeats a shared vertex buffer
            start += len(vertices[-1])
            vertices.append(points)
        mirrored = np.linalg.det(transform) < 0
        corners.append((part.faces[:, ::-1] if mirrored else part.faces).ravel() + start)
    joined = np.concatenate(corners)
    return np.concatenate(vertices), joined, np.full(len(joined) // 3, 3)


def serialize(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    import trimesh

    return trimesh.exchange.gltf.export_glb(
        trimesh.Scene(trimesh.Trimesh(vertices, faces, process=False))
    )
