"""Results are measured against the memory of the container, not of its host."""

import builtins
import io
import sys

import pytest

from nearkin._utils.memory import check_memory


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
@pytest.mark.parametrize("name", ["memory/memory.limit_in_bytes", "memory.max"], ids=["v1", "v2"])
def test_a_containers_limit_is_found(name, monkeypatch):
    check_memory(600_000_000, 1, "bytes")
    real_open = open

    def limited(path, *arguments, **options):
        if path == f"/sys/fs/cgroup/{name}":
            return io.StringIO("500000000\n")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", limited)
    with pytest.raises(ValueError, match=r"this machine has 0\.5 GB"):
        check_memory(600_000_000, 1, "bytes")
