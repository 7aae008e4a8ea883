"""What the graph layers share: PyG's graph formats, and messages for explainers."""
