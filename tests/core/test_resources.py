"""A container's or a job's limits count, and not the whole machine's."""

import os

import pytest
from helpers import OPS, run_case

from kvbench.core import resources
from kvbench.core.random import CPU
from kvbench.run.runner import workers_for
from kvbench.sweep.cases import make_case

GIB = 1 << 30
V1 = "5:cpu,cpuacct:/job\n4:memory:/job\n1:name=systemd:/job"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One of 64 cores and 256 GiB, with these files of its control groups and these variables."""

    def forget():
        resources.usable_cores.cache_clear()
        resources.usable_memory.cache_clear()

    def limit(membership, files, variables):
        for name, contents in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{contents}\n")
        for name in "CPUS_ON_NODE", "MEM_PER_NODE", "MEM_PER_CPU":
            monkeypatch.setenv(f"SLURM_{name}", variables.get(name, ""))
        forget()

    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 256 * GIB // 4096}.get)
    yield limit
    forget()


@pytest.mark.parametrize(
    ("membership", "files", "variables", "cores", "gib", "workers"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, {}, 64, 256, 16),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 8 * GIB}, {}, 3, 8, 3),
        ("0::/pod/box", {"pod/memory.max": 4 * GIB, "pod/box/memory.max": "max"}, {}, 64, 4, 2),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": 200, "cpu,cpuacct/cpu.cfs_period_us": 100}, {}, 2, 256, 2),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100}, {}, 64, 256, 16),
        (V1, {"memory/job/memory.limit_in_bytes": GIB, "memory/memory.limit_in_bytes": 2**63 - 4096}, {}, 64, 1, 1),
        ("0::/", {}, {"CPUS_ON_NODE": "4", "MEM_PER_NODE": "16384"}, 4, 16, 4),
        ("0::/", {}, {"CPUS_ON_NODE": "6", "MEM_PER_CPU": "1024"}, 6, 6, 4),
        ("0::/", {}, {"MEM_PER_NODE": "0"}, 64, 256, 16),
    ],
)
def test_workers_follow_the_tightest_limit(machine, membership, files, variables, cores, gib, workers):
    machine(membership, files, variables)
    assert (resources.usable_cores(), resources.usable_memory()) == (cores, gib * GIB)
    assert workers_for(None, None) == workers


def test_a_case_beyond_the_containers_memory_is_skipped(machine):
    machine("0::/", {"memory.max": GIB}, {})
    outcome = run_case(make_case(OPS["kv_write"], {"tokens": 10**6}), "torch", device=CPU)
    assert outcome.status == "skipped" and "GiB of memory" in outcome.reason
