"""A `cached_property` that holds no lock.

Python 3.11's has one lock for all instances of a class. Threads then wait for each other, and a child that is
forked while the lock is held waits for ever. Without it, two threads may compute the same value twice.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        def __init__(self, compute: Callable[..., object]) -> None:
            self.compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            return vars(instance).setdefault(self.compute.__name__, self.compute(instance))
