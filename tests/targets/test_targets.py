"""`kvbench targets`: what its cases reach, and how it reports a kernel that a chip cannot take."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import OPS, ROOT
from typer.testing import CliRunner

from kvbench.cli.app import app
from kvbench.core.chips import TARGETS
from kvbench.targets.command import Request, plan_for

KERNELS = Path(__file__).with_name("target_kernels.py")


def triton_functions():
    for file in (ROOT / "kernels").glob("**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.FunctionDef) and any("jit" in ast.unparse(one) for one in node.decorator_list):
                yield file.name, node


@pytest.fixture(scope="module")
def front_end(tmp_path_factory):
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    environment.pop("TRITON_INTERPRET", None)
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("front_end.py")],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


# One test, since under xdist each would run the script again.
def test_the_default_cases_reach_every_function_and_every_branch_on_the_chip(front_end):
    visited = set(map(tuple, front_end["visited"]))
    functions = {(file, function.name) for file, function in triton_functions()}
    assert ("kv_write.py", "_kv_write") in functions
    assert functions - {entry[:2] for entry in visited} == set()

    on_the_chip = {
        (file, function.name, ast.unparse(statement))
        for file, function in triton_functions()
        for branch in ast.walk(function)
        if isinstance(branch, ast.If)
        and re.search(
            "native_fp8|dependent|inline_ptx|packed_arithmetic|tallies|sorts", ast.unparse(branch.test), re.IGNORECASE
        )
        for statement in ast.walk(branch)
        if isinstance(statement, ast.stmt)
    }
    assert ("_device.py", "await_inputs", "tl_cuda.gdc_wait()") in on_the_chip
    assert on_the_chip - visited == set()
    assert front_end["one_wave"] == [[chip, fits] for chip in ("gfx942", "sm_90") for fits in (False, True)]

    # On AMD a pointer range makes offsets 32 bits and unsigned, which cannot reach blocks that were allocated apart.
    pointers = dict(re.findall(r"%([\w.]+): !tt\.ptr<\w+> (\{[^}]*\})", front_end["convert"]["gfx942"]))
    unbounded = [name for name, attributes in pointers.items() if "tt.pointer_range" not in attributes]
    assert len(unbounded) == 4 < len(pointers), pointers


@pytest.mark.parametrize("target", TARGETS)
def test_every_op_is_compiled_for(target):
    assert {job.case.op.name for job in plan_for(Request(), TARGETS[target]).jobs} == set(OPS)


def targets(*arguments):
    return CliRunner().invoke(app, ["targets", *map(str, arguments)])


def test_each_failure_is_named_and_the_rest_is_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(KERNELS.parent)
    (config := tmp_path / "one.yaml").write_text("sweeps: [{op: moe_topk, matrix: {tokens: 2}}]")
    names = ["small", "tuned", "large", "crowded", "odd", "declines", "idle", "assembly", "dies"]
    impls = [f"--impl={KERNELS.name}:{name}" for name in names]
    done = targets(config, "--target", "GFX942", "--workers", 1, *impls)
    assert done.exit_code == 1 and max(map(len, done.stdout.splitlines())) <= 100
    said = " ".join(done.stdout.split())
    for name, kernel, cause in [
        ("large", "_look_up", "shared memory: needs 128 KiB, but the limit is 64 KiB"),
        ("crowded", "_look_up", "threads: needs 2048, but the limit is 1024"),
        ("odd", "_look_up", "ValueError: arange's range must be a power of 2, in `tl.store(words"),
        ("dies", "in the launcher", "the worker process was killed by SIGKILL"),
    ]:
        assert f"FAIL gfx942 {KERNELS.name}:{name} {kernel} moe_topk tokens=2 {cause}" in said
    assert re.search(r":assembly _in_ptx moe_topk tokens=2 could.{0,4}t allocate output register", said)
    for name, cell in ("small", "8.0"), ("tuned", "16.0"), ("large", "128.0!"), ("crowded", "FAIL"):
        assert re.search(rf":{name}: the most [^─]* ─+ moe_topk _look_up {cell} limit 64.0", said)
    assert "unsupported [bold]not today" in said and "skipped launches no Triton kernel" in said
    assert said.endswith("2 compiled, 5 failed, 1 declined, 1 skipped")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["kvbench-targets"]
    assert not list((tmp_path / "cache").glob("**/_in_ptx.hsaco"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "sm90"], "unknown target 'sm90'; did you mean 'sm_90'?"),
        (["--op", "kv_writ"], "did you mean 'kv_write'?"),
        (["--impl", "torch"], "only `triton`, file.py:function and module:function"),
        (["--impl", f"{KERNELS}:small"], "say with --op which op your function implements"),
        (["--op", "kv_write", "--impl", "absent.py:write"], "there is no file absent.py"),
        (["absent.yaml"], "neither a file nor a bundled config"),
        (["--set", "colour=red"], "has an axis 'colour'"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    done = targets(*arguments)
    assert done.exit_code == 2 and cause in done.stderr


def test_no_case_is_no_pass(tmp_path):
    (config := tmp_path / "none.yaml").write_text(
        "sweeps: [{op: moe_topk, matrix: {tokens: 2}, exclude: [{tokens: 2}]}]"
    )
    done = targets(config)
    assert done.exit_code == 3 and "nothing was checked" in done.stdout
