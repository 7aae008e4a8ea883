"""Mesh files, one format a module.

Each has ``parse(content) -> Polygons`` and ``serialize(vertices, faces) -> bytes``, and is named in
the table of suffixes in ``meshgraph.io.mesh``.
"""
