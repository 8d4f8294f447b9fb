"""The kernels as `torch.ops.kvbench.OP`."""

import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from kernel_calls import CALLS, DEVICE, contents, launcher, random, result_of

# torch's cache of compiled graphs confuses pools of different shapes whose views are alike.
pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


def custom_op(op):
    launcher(op)  # importing registers it
    return getattr(torch.ops.kvbench, op).default


@pytest.mark.parametrize("op", CALLS)
def test_an_op_takes_its_launchers_arguments_and_declares_what_it_changes(op):
    schema, arguments = custom_op(op)._schema, CALLS[op](4)
    parameters = [name for name in inspect.signature(launcher(op)).parameters if not name.endswith("_pointers")]
    assert [argument.name for argument in schema.arguments] == parameters

    before, after = contents(arguments), result_of(custom_op(op), arguments)
    assert after == result_of(launcher(op), CALLS[op](4))
    declared = {argument.name for argument in schema.arguments if argument.alias_info}
    # Only a batch that takes two launches uses the workspace.
    assert declared == {name for name in parameters if before.get(name) != after.get(name) or name == "workspace"}


@pytest.mark.parametrize("op", CALLS)
def test_opcheck(op):
    arguments = CALLS[op](4)
    if op == "moe_dispatch":  # opcheck cannot compare fp8 tensors
        arguments |= {"rows": arguments["rows"].float(), "row_scales": None, "quant": "none"}
    assert set(torch.library.opcheck(custom_op(op), (), arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("op", CALLS)
def test_an_op_compiles_into_one_graph(op):
    function = custom_op(op)
    compiled = torch.compile(lambda **arguments: function(**arguments), fullgraph=True)
    for size in 3, 4:  # the second is compiled for any size
        assert result_of(compiled, CALLS[op](size)) == result_of(launcher(op), CALLS[op](size))


def test_an_op_refuses_what_its_launcher_does():
    with pytest.raises(ValueError, match="there are 4 slots, but key has only 3 rows"):
        custom_op("kv_write")(**CALLS["kv_write"](3) | {"slots": CALLS["kv_write"](4)["slots"]})


@pytest.mark.parametrize(
    "cut_inside",
    [
        pytest.param(True, id="cut in the graph"),
        pytest.param(
            False,
            id="cut by the caller",
            marks=pytest.mark.skipif(torch.__version__ < "2.13", reason="torch miscompiles inputs that share memory"),
        ),
    ],
)
@pytest.mark.parametrize(
    ("shape", "cut"),
    [
        ((2, 6, 4, 2, 16), lambda pool: pool.unbind(0)),
        ((6, 2, 4, 2, 16), lambda pool: pool.unbind(1)),
        ((6, 2, 4, 32), lambda pool: pool.transpose(1, 2).split(16, -1)),
    ],
    ids=["halves", "interleaved", "side by side"],
)
def test_views_of_one_pool_are_written_before_they_are_read(shape, cut, cut_inside, monkeypatch):
    write, gather = custom_op("kv_write"), custom_op("kv_gather")
    module, addresses = sys.modules[launcher("kv_write").__module__], []

    def spy(*tensors, launch=module._launch, **plain):
        addresses.append([cache.data_ptr() for cache in tensors[2:4]])
        launch(*tensors, **plain)

    @torch.compile(fullgraph=True)
    def round_trip(key, value, slots, table, bounds, *memory):
        caches = cut(*memory) if cut_inside else memory
        write(key, value, *caches, slots)
        outputs = torch.empty_like(key), torch.empty_like(value)
        gather(*caches, table, bounds, *outputs)
        return outputs

    monkeypatch.setattr(module, "_launch", spy)
    pool, key, value = torch.zeros(shape, device=DEVICE), random(3, 2, 16), random(3, 2, 16) + 1
    table, bounds = (torch.tensor(entries, dtype=torch.int32, device=DEVICE) for entries in ([[2]], [0, 3]))
    got = round_trip(
        key, value, torch.arange(8, 11, device=DEVICE), table, bounds, *([pool] if cut_inside else cut(pool))
    )
    for rows, cache, wanted in zip(got, cut(pool), (key, value), strict=True):
        assert rows.equal(wanted) and cache[2, :3].equal(wanted)
    assert pool.count_nonzero() == 2 * key.numel()
    if cut_inside:  # otherwise torch may work on a copy
        assert addresses == [[cache.data_ptr() for cache in cut(pool)]]


def test_k_and_v_may_be_the_same_tensor():
    function, wanted, got = custom_op("kv_fill"), CALLS["kv_fill"](3), CALLS["kv_fill"](3)
    for arguments in wanted, got:
        arguments["v_cache"] = arguments["k_cache"]
    compiled = torch.compile(lambda **arguments: function(**arguments), fullgraph=True)
    assert result_of(compiled, got) == result_of(launcher("kv_fill"), wanted)


def test_the_package_can_be_imported_under_a_second_name(monkeypatch):
    first, package = custom_op("moe_topk"), ModuleType("copied_kernels")
    package.__path__ = [str(Path(inspect.getfile(launcher("moe_topk"))).parent)]
    monkeypatch.setitem(sys.modules, "copied_kernels", package)
    second = importlib.import_module("copied_kernels.moe_topk").moe_topk
    assert second is not launcher("moe_topk") and custom_op("moe_topk") is first
    assert result_of(second, CALLS["moe_topk"](3)) == result_of(first, CALLS["moe_topk"](3))


@pytest.mark.gpu
@pytest.mark.parametrize("op", CALLS)
def test_an_op_is_captured_in_a_cuda_graph(op):
    wanted = result_of(launcher(op), CALLS[op](4))  # compiles the kernel
    arguments, graph = CALLS[op](4), torch.cuda.CUDAGraph()
    before = contents(arguments)
    with torch.cuda.graph(graph):
        custom_op(op)(**arguments)
    assert contents(arguments) == before
    graph.replay()
    assert contents(arguments) == wanted
