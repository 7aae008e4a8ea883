"""The ``meshgraph`` command: its arguments, and each subcommand's handling of files."""

from meshgraph.cli.parser import main

__all__ = ["main"]
