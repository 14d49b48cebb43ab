"""What Numba's simulator and NumPy forgive and a card does not: mixed-up memories, and races."""

import sys
import threading
from collections import Counter
from functools import wraps

import numpy as np

from widemargin.backends.cuda import block, card, gram, matrix, state, tiles

SMALL_GEOMETRY = {
    tiles: {"SIDE": 2, "TALL": 3, "WIDE": 2, "LEFTS": 6, "RIGHTS": 4, "PADDED_LEFTS": 8, "PADDED_RIGHTS": 6},
    block: {"FAN": 2, "THREADS": 4, "OFFERS": 6, "LARGEST": 16},
}


def _on_card(value):
    """CuPy computes only with its own arrays, and with numbers."""
    if isinstance(value, tuple | list):
        return type(value)(map(_on_card, value))
    assert type(value) is not np.ndarray, "a host array met the card's"
    return value.view(np.ndarray) if isinstance(value, CardArray) else value


def _as_card(result):
    return np.asarray(result).view(CardArray) if isinstance(result, np.ndarray | np.generic) else result


def _carried(function):
    @wraps(function)
    def on_card(*arguments, **named):
        return _as_card(function(*_on_card(arguments), **{key: _on_card(named[key]) for key in named}))

    return on_card


class CardArray(np.ndarray):
    """Stands for a CuPy array. The host cannot read it, except by `download`."""

    def __array_ufunc__(self, ufunc, method, *inputs, **named):
        return _carried(getattr(ufunc, method))(*inputs, **named)

    def __array_function__(self, function, *_):
        raise AssertionError(f"numpy.{function.__name__} was handed the card's array")

    def _refuse(self, *_):
        raise AssertionError("the host waited for a value on the card")

    __bool__ = __int__ = __float__ = __index__ = tolist = item = _refuse
    __getitem__, __setitem__ = _carried(np.ndarray.__getitem__), _carried(np.ndarray.__setitem__)
    take, argmax = _carried(np.ndarray.take), _carried(np.ndarray.argmax)


class CardModule:
    """Stands for CuPy."""

    def __getattr__(self, name):
        return _carried(getattr(np, name))

    def array(self, array, order):
        return _as_card(np.array(array, order=order))

    def empty(self, shape, dtype=float):
        return _as_card(np.full(shape, np.nan, dtype))

    def argsort(self, array, axis):
        return _carried(np.argsort)(array, axis=axis, kind="stable")  # As CuPy's always is.


class Watched:
    """Memory that fails if two threads touch a place with no barrier between them, and one of them writes."""

    def __init__(self, data, places=None, history=None):
        self.data, self.shape, self.dtype = data, data.shape, data.dtype
        self.places = np.arange(data.size).reshape(data.shape) if places is None else places
        self.history = {} if history is None else history

    def __len__(self):
        return len(self.data)

    def _touch(self, index, writes):
        assert all(isinstance(k, slice) or k >= 0 for k in (index if isinstance(index, tuple) else [index]))
        thread = threading.current_thread()
        now = thread.blockIdx.x, getattr(thread, "barriers", 0)
        touches = self.history.setdefault(int(self.places[index]), ({}, {}))  # Reads, and writes.
        for earlier in touches if writes else touches[1:]:
            for other, then in list(earlier.items()):
                assert other is thread or (then[0] == now[0] and then[1] < now[1]), f"a race at {index}"
        touches[writes][thread] = now

    def __getitem__(self, index):
        if isinstance(value := self.data[index], np.ndarray):
            return Watched(value, self.places[index], self.history)
        self._touch(index, False)
        return value

    def __setitem__(self, index, value):
        self._touch(index, True)
        self.data[index] = value


class Card:
    """Puts the stand-ins in place, and records the launches and downloads."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.launches, self.downloads, self.wrap = monkeypatch, [], 0, lambda array: array
        launch, stand_ins = card.launch, {"xp": CardModule(), "download": self._download}
        stand_ins["launch"] = lambda *arguments: self._launch(launch, *arguments)
        for module in card, gram, matrix, state:
            for name in stand_ins.keys() & vars(module).keys():
                monkeypatch.setattr(module, name, stand_ins[name])

    def shrink_geometry(self):
        """Four threads to a block, and sixteen variables, so that a few dozen rows take many of each."""
        for module, constants in SMALL_GEOMETRY.items():
            for name, value in constants.items():
                self.monkeypatch.setattr(module, name, value)

    def watch_for_races(self):
        from numba.cuda.simulator.kernel import BlockThread
        from numba.cuda.simulator.kernelapi import FakeCUDAShared

        wait, shared = BlockThread.syncthreads, {}

        def array(memory, shape, dtype):
            thread, caller = threading.current_thread(), sys._getframe(1)
            key = memory, thread.blockIdx.x, caller.f_code, caller.f_lineno
            return shared.get(key) or shared.setdefault(key, Watched(np.full(shape, np.nan, dtype)))

        def syncthreads(thread):
            thread.barriers = getattr(thread, "barriers", 0) + 1
            self.barriers[len(self.launches), thread.blockIdx.x, thread.threadIdx.x] = thread.barriers
            wait(thread)

        self.wrap, self.barriers = Watched, {}
        self.monkeypatch.setattr(FakeCUDAShared, "array", array)
        self.monkeypatch.setattr(BlockThread, "syncthreads", syncthreads)

    def _download(self, array):
        self.downloads += 1
        return np.array(_on_card(array))

    def _arguments(self, value, wrap):
        if isinstance(value, tuple):
            parts = (self._arguments(each, wrap) for each in value)
            return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
        if not isinstance(value, np.ndarray):
            return value
        assert value.size and value.flags.c_contiguous
        return wrap(_on_card(value))

    def _launch(self, launch, kernel, blocks, threads, *arguments):
        self.launches.append((kernel.__name__, self._arguments(arguments, lambda array: array)))
        launch(kernel, blocks, threads, *self._arguments(arguments, self.wrap))
        if self.wrap is Watched:  # All of a block's threads must meet the same barriers, or none.
            for count in Counter((key[1], met) for key, met in self.barriers.items()).values():
                assert count == threads
            self.barriers.clear()

    def count(self, kernel):
        return sum(name == kernel for name, _ in self.launches)
