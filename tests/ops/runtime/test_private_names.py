"""Only ``probes.py`` may use what is private to another library."""

import ast

import pytest

from tests.processes import ROOT

PACKAGE = ROOT / "meshgraph"
PROBES = PACKAGE / "ops/runtime/probes.py"
NAMED_TUPLE_NAMES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}


def is_private(name):
    """Names such as ``__class__`` and Hydra's ``_target_`` are public."""
    return name.startswith("_") and not name.endswith("_")


def is_self(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def members_defined(tree):
    """The methods of a module's classes, and the attributes that they set on ``self``."""
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(body=body):
                yield from (item.name for item in body if isinstance(item, ast.FunctionDef))
            case ast.Attribute(value=owner, attr=name, ctx=ast.Store()) if is_self(owner):
                yield name


def names_used(node):
    """The attributes that a node takes from anything but ``self``, or the parts of its import."""
    match node:
        case ast.Attribute(value=owner, attr=name) if not is_self(owner):
            return [name]
        case ast.Call(
            func=ast.Name("getattr" | "setattr" | "hasattr"), args=[owner, ast.Constant(name), *_]
        ) if not is_self(owner):
            return [name]
        case ast.Import(names=aliases):
            return ".".join(alias.name for alias in aliases).split(".")
        case ast.ImportFrom(module=str(module), names=aliases) if "meshgraph" not in module:
            return [*module.split("."), *(alias.name for alias in aliases)]
    return []


def private_uses(tree, allowed):
    """The line and the name of each private name in use that is not ``allowed``."""
    for node in ast.walk(tree):
        for name in names_used(node):
            if is_private(name) and name not in allowed:
                yield node.lineno, name


def test_private_names_of_other_libraries_are_used_only_in_probes():
    trees = {path: ast.parse(path.read_bytes()) for path in sorted(PACKAGE.rglob("*.py"))}
    probed = {name for _, name in private_uses(trees.pop(PROBES), allowed=())}

    allowed = set(NAMED_TUPLE_NAMES)
    for tree in trees.values():
        allowed.update(members_defined(tree))
    allowed -= probed  # even if one of our classes has a member of the same name

    found = []
    for path, tree in trees.items():
        for line, name in private_uses(tree, allowed):
            found.append(f"{path.relative_to(ROOT)}:{line}: {name}")
    assert not found, "\n".join(["Move these to probes.py:", *found])


@pytest.mark.parametrize(
    ("code", "is_reported"),
    [
        ("layer._modules", True),
        ("self.layer._modules", True),
        ("getattr(layer, '_modules')", True),
        ("import torch._dynamo", True),
        ("from torch import _C", True),
        ("from torch._library import utils", True),
        ("self._cache", False),
        ("super()._apply(f)", False),
        ("record._replace(x=1)", False),
        ("layer.__class__", False),
        ("from __future__ import annotations", False),
    ],
)
def test_what_the_scan_reports(code, is_reported):
    uses = list(private_uses(ast.parse(code), NAMED_TUPLE_NAMES))
    assert bool(uses) == is_reported
