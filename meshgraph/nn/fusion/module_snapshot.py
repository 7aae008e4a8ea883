"""Tells cheaply whether anything has been done to the modules of a network."""

import operator
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from torch import Tensor, nn

from meshgraph.ops.runtime import probes


def _dicts_of(module: nn.Module) -> list[dict[Any, Any]]:
    """The dicts that hold a module's hooks, tensors and children."""
    attributes = vars(module)
    dicts = [value for value in attributes.values() if isinstance(value, dict)]
    if any(isinstance(value, Tensor) for value in attributes.values()):
        dicts.append(attributes)
    return dicts


class ModuleSnapshot:
    """The class and every attribute of each module below ``root``, as they are now.

    While it is current, whatever was concluded from those still holds, such as what ``may_bypass``
    said of each module. It singles out no attribute, so it cannot overlook one. Attributes must
    stay equal, and the entries of those that are dicts must stay the same objects. It does not
    look into tensors.
    """

    def __init__(self, root: nn.Module) -> None:
        # The root is not held, so that it can own the snapshot and still be freed at once.
        self._root_children = dict(probes.own_children(root))
        self._modules = [module for module in root.modules() if module is not root]
        self._classes = [type(module) for module in self._modules]
        self._attributes = [dict(vars(module)) for module in self._modules]

        dicts = list(chain.from_iterable(map(_dicts_of, self._modules)))
        self._empty_dicts = [entries for entries in dicts if not entries]
        self._filled_dicts = [entries for entries in dicts if entries]

        self._keys = []
        self._dict_of_key = []
        for entries in self._filled_dicts:
            for key in entries:
                self._keys.append(key)
                self._dict_of_key.append(entries)
        self._values = list(self._present_values())

    def _present_values(self) -> Iterator[Any]:
        return map(dict.get, self._dict_of_key, self._keys)

    def is_current(self, root: nn.Module) -> bool:
        """This is asked at every call of a network, so each loop in it is one that runs in C."""
        if probes.own_children(root) != self._root_children:
            return False
        if list(map(type, self._modules)) != self._classes:
            return False

        if any(self._empty_dicts) or list(chain.from_iterable(self._filled_dicts)) != self._keys:
            return False
        if not all(map(operator.is_, self._present_values(), self._values)):
            return False

        try:
            return list(map(vars, self._modules)) == self._attributes
        except (RuntimeError, ValueError):  # a new tensor or array, for which == is no yes or no
            return False


class ReadingCache[Reading]:
    """Keeps ``read(root)`` until anything is done to a module below ``root``.

    The caller first asks ``may_bypass`` about some module, since a global hook or a transform
    changes what that says without changing any module.
    """

    def __init__(self, read: Callable[[Any], Reading]) -> None:
        self._read = read
        self._kept: tuple[ModuleSnapshot, Reading] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy of a network reads its own modules."""
        return ReadingCache, (self._read,)

    def get(self, root: nn.Module) -> Reading:
        if self._kept is not None:
            snapshot, reading = self._kept
            if snapshot.is_current(root):
                return reading
        reading = self._read(root)
        self._kept = (ModuleSnapshot(root), reading)
        return reading
