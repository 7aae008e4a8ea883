"""Runs the ``meshgraph`` command in the tests' own process."""

import pytest

from meshgraph import cli


def run(*words):
    cli.main([str(word) for word in words])


def assert_fails(*words, cause):
    with pytest.raises(SystemExit, match=cause):
        run(*words)
