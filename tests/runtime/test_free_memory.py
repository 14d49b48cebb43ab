"""How much memory a fit may count on."""

from types import SimpleNamespace

import psutil
import pytest

from widemargin.runtime import free_memory


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 1000),
        ({"memory.max": "max\n", "memory.current": "300\n"}, 1000),
        ({"memory.max": "800\n", "memory.current": "300\n"}, 500),
        ({"memory.max": "8000\n", "memory.current": "300\n"}, 1000),
        ({"memory/memory.limit_in_bytes": "700\n", "memory/memory.usage_in_bytes": "300\n"}, 400),
    ],
)
def test_it_is_the_least_of_the_machines_and_the_containers(files, free, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr(free_memory, "CONTROL_GROUP", tmp_path)
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert free_memory.free_bytes() == free
