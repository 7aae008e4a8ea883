"""The ``meshgraph`` command: its arguments, and each subcommand's handling of files.

``parser.py`` declares the subcommands, and each has a module of its name. ``media_files.py`` and
``frames.py`` hold what the subcommands for pictures and videos share.
"""

from meshgraph.cli.parser import main

__all__ = ["main"]
