"""The files that 2D pose detectors write, one format a module.

To add a format, write a module here that turns its files into ``Detections`` (``detections.py``),
and name it in ``dispatch.py``, which chooses the reader for a path. Finding the joints' layout and
tracking people come afterwards, in ``meshgraph.io.keypoints``, and are the same for all formats.
"""
