"""`--impl kernel.cu:function`, `kvbench.load_cuda` and the CUDA starters."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import DEVICE
from gpu_memory import room_on_the_gpu
from helpers import OPS, environment, invoke, kvbench, read_rows, run

from kvbench.core.errors import UsageError
from kvbench.run import cuda_source
from kvbench.run.cuda_function import cuda_function, version_of

WITH_A_STARTER = ["kv_convert", "kv_fill", "kv_gather", "kv_write", "moe_permute", "moe_route", "moe_topk"]
STARTER = OPS["kv_write"].part_file("starter.cu").read_text()
# It takes the rows for dense, and its check is of what the contract does not promise.
FAULTY = STARTER.replace("= rows[token][i / dim][i % dim]", "= rows.data()[token * rows.size(1) * dim + i]").replace(
    "  if (slots.numel() == 0) return;",
    '  TORCH_CHECK(slots.numel() > 0, "no tokens");\n  TORCH_CHECK_NOT_IMPLEMENTED(key.size(1) != 5, "five heads");',
)
CHECK_LINE = FAULTY[: FAULTY.index('"no tokens"')].count("\n") + 1
WITH_AN_OP = f"""{STARTER}
#include <torch/library.h>
TORCH_LIBRARY(kvbench_test, library) {{
  library.def("write(Tensor key, Tensor value, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor slots) -> ()", kv_write);
}}
"""


@pytest.mark.parametrize("op", WITH_A_STARTER)
def test_a_starter_has_the_ops_arguments(op, tmp_path):
    path = tmp_path / "mine.cu"
    assert invoke("ops", op, "--starter", path).stdout.split()[-1] == f"{path}:{op}"
    [definition] = cuda_source.definitions(cuda_source.code_of(path), op)
    assert tuple(parameter.name for parameter in definition.parameters) == tuple(OPS[op].parameters)


def test_an_op_without_a_starter_in_cuda_says_so(tmp_path):
    result = invoke("ops", "encoder", "--starter", tmp_path / "mine.cu")
    assert result.exit_code == 2 and "no starter in CUDA" in result.stderr


def test_host_functions_are_found_with_their_namespaces_and_defaults():
    code = """
        __global__ void kernel(int* out) { if (out) { *out = 1; } }
        struct Tile { int size(int axis) { return axis; } };
        void write(at::Tensor key);
        namespace engine::cache { namespace {
        void write(torch::Tensor& key, const std::optional<at::Tensor>& scale, std::map<int, int> sizes = {},
                   const std::string& kind = "a, b") { kernel<<<1, 1>>>(nullptr); }
        } }
    """
    [found] = cuda_source.definitions(code)
    assert found.name == "engine::cache::write"
    assert [(one.name, one.optional, one.default) for one in found.parameters] == [
        ("key", False, ""),
        ("scale", True, ""),
        ("sizes", False, "{}"),
        ("kind", False, '"a, b"'),
    ]


def test_a_wrong_name_is_told_before_any_build():
    with pytest.raises(UsageError, match="no host function 'kv_wrte'; did you mean 'kv_write'"):
        cuda_function(OPS["kv_write"].part_file("starter.cu"), "kv_wrte")


def test_the_version_follows_headers_and_flags(tmp_path):
    (tmp_path / "include").mkdir()
    (source := tmp_path / "mine.cu").write_text('#include "near.cuh"\n')
    (tmp_path / "near.cuh").write_text("#include <far.cuh>\n")
    flags, versions = [f"-I{tmp_path / 'include'}"], set()
    for size in 1, 2:
        (tmp_path / "include" / "far.cuh").write_text(f"constexpr int size = {size};")
        versions |= {version_of(source, flags), version_of(source, [*flags, "-DFAST"])}
    assert len(versions) == 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about a machine without a GPU")
def test_without_a_gpu_nothing_is_built_and_the_reason_is_given(tmp_path):
    (tmp_path / "mine.cu").write_text(STARTER)
    (tmp_path / "glue.py").write_text("import kvbench\nwrite = kvbench.load_cuda('mine.cu', 'kv_write')")
    for impl in "mine.cu:kv_write", "glue.py:write":
        outcome = run("kv_write", f"{tmp_path}/{impl}")
        assert (outcome.status, outcome.reason) == ("skipped", "CUDA C++ needs an NVIDIA GPU")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder of sources, which are built side by side into a cache that lasts for this run of the tests."""
    folder, cache = tmp_path_factory.mktemp("cuda"), tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # or each process that gets one of these tests would build them all
        cache = cache.parent
    for op in WITH_A_STARTER:
        invoke("ops", op, "--starter", folder / f"{op}.cu")
    (folder / "faulty.cu").write_text(FAULTY)
    (folder / "with_an_op.cu").write_text(WITH_AN_OP)
    functions = [*((f"{op}.cu", op) for op in WITH_A_STARTER), ("faulty.cu", "kv_write"), ("with_an_op.cu", "write")]

    def build(function):
        command = [sys.executable, "-c", f"import kvbench; kvbench.load_cuda{function}"]
        subprocess.run(command, cwd=folder, env=environment(), check=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_EXTENSIONS_DIR", str(cache / "extensions"))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(build, functions))
        yield folder


def verified(folder, op, impl):
    flags = "--depth", "quick", "--device", DEVICE, "--workers", 1, "--out", "out.csv", "--overwrite"
    with room_on_the_gpu(25 << 30):
        return kvbench("verify", "--op", op, "--impl", impl, *flags, cwd=folder)


@pytest.mark.gpu
@pytest.mark.parametrize("op", WITH_A_STARTER)
def test_a_starter_passes_and_is_built_once(op, built):
    result = verified(built, op, f"{op}.cu:{op}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Building" not in result.stderr
    assert sum(row["status"] == "pass" for row in read_rows(built / "out.csv")) >= 10


@pytest.mark.gpu
def test_a_fault_fails_and_a_check_gives_its_line(built):
    impl = f"{built}/faulty.cu:kv_write"
    assert run("kv_write", impl).status == "pass"
    assert run("kv_write", impl, tokens=0).reason == f"RuntimeError: no tokens (faulty.cu:{CHECK_LINE})"
    declined = run("kv_write", impl, heads=5)
    assert (declined.status, declined.reason) == ("unsupported", "five heads")
    assert verified(built, "kv_write", impl).returncode == 1
    assert any(row["status"] == "fail" and row["strides"] != "dense" for row in read_rows(built / "out.csv"))


@pytest.mark.gpu
def test_a_file_may_register_its_own_op(built):
    assert run("kv_write", f"{built}/with_an_op.cu:torch.ops.kvbench_test.write", replays=1).status == "pass"


@pytest.mark.gpu
def test_a_compilers_error_is_shown_as_it_is(built):
    (built / "broken.cu").write_text("void kv_write(int key) {\n  tile = 1;\n}\n")
    result = verified(built, "kv_write", "broken.cu:kv_write")
    assert result.returncode == 2
    assert 'broken.cu(2): error: identifier "tile" is undefined' in result.stderr
