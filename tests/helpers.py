import csv
import os
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

from conftest import DEVICE
from gpu_memory import room_on_the_gpu
from typer.testing import CliRunner

from kvbench.cli.app import app
from kvbench.core.errors import Skipped
from kvbench.core.memory import Arena
from kvbench.core.mutants import MUTANTS
from kvbench.registry import built_in_ops
from kvbench.run.case_run import CaseRun, lay_out
from kvbench.run.messages import Outcome, Task
from kvbench.run.tasks import TaskRunner
from kvbench.sweep.bundled import bundled
from kvbench.sweep.cases import Job, make_case
from kvbench.sweep.plan import make_plan

ROOT = Path(__file__).parents[1]
OPS = built_in_ops()


def name_of(impl):
    """A function is published under a name that `--impl` would take."""
    if isinstance(impl, str):
        return impl
    globals()[f"impl_{id(impl)}"] = impl
    return f"helpers:impl_{id(impl)}"


def mutant(op, name):
    """One of the op's planted faults, or of its right variants."""
    OPS[op].part("mutants")
    return MUTANTS[f"{op}__{name}"].function


def _peak_bytes(case):
    with suppress(Skipped):
        return lay_out(case).peak_bytes(on_gpu=True)
    return 0


def run_each(case, impls, timer=None, cache="cold", device=DEVICE):
    """The outcome of each implementation on the case, in this process. With a timer, it is timed."""
    said = []
    task = Task(Job(case, tuple(map(name_of, impls)), cache), "time" if timer else "verify", timer)
    size = _peak_bytes(case) if device.type == "cuda" else 0
    with room_on_the_gpu(size) if size > 4 << 30 else nullcontext():
        TaskRunner(task, device, said.append).run()
    return [message for message in said if isinstance(message, Outcome)]


def run_case(case, impl, timer=None, cache="cold", device=DEVICE):
    [outcome] = run_each(case, [impl], timer, cache, device)
    return outcome


def run(op, impl, **axes):
    return run_case(make_case(op, axes), impl)


def cases_of(config, op=None):
    return [job.case for job in make_plan([bundled(config)], ops=[op] if op else []).jobs]


def arguments_of(op, **axes):
    """A case's arguments, filled with its first round of data, and the arena that holds them."""
    case_run = CaseRun(make_case(op, axes), DEVICE)
    arena = Arena(case_run.layout, DEVICE)
    arena.load(case_run.inputs(0).snapshot)
    return case_run.arguments | arena.tensors(), arena


def environment():
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | {"PYTHONPATH": paths}


def kvbench(*arguments, cwd):
    command = [sys.executable, "-m", "kvbench", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True, timeout=300)


def invoke(*arguments):
    """The command line in this process, which saves starting one."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def reads_slots_on_the_host(key, value, k_cache, v_cache, slots):
    for row, slot in enumerate(slots.tolist()):
        if slot >= 0:
            k_cache[divmod(slot, k_cache.shape[1])] = key[row]
            v_cache[divmod(slot, v_cache.shape[1])] = value[row]


def first_inputs(case):
    """A case's arguments before its first call, and its least traffic."""
    case_run = CaseRun(case, DEVICE)
    return case_run.first_arguments(), case_run.cost.bytes
