"""Tests of the launches that skip Triton's dispatch. `test_plans.py` runs them, away from the interpreter."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
from stand_in_gpu import become, driver

# isort: split
from kernel_calls import CALLS, launcher

from kvbench.kernels import _plans

SIZES = [3, 4, 0, 1, 2, 16, 17, 40, 300, 1100, 5000]


@pytest.fixture(params=[0], autouse=True)
def chip(request):
    become(request.param)
    _plans.clear_plans()


on_both_chips = pytest.mark.parametrize("chip", [0, 1], ids=["sm_90", "gfx942"], indirect=True)


def outcome(op, arguments):
    driver.launches.clear()
    try:
        launcher(op)(**arguments)
    except ValueError as error:
        assert not driver.launches
        return str(error)
    return list(driver.launches)


def assert_as_if_first(op, calls):
    """After all the others, each call does what it does with nothing cached, when Triton picks the kernel."""
    wanted = []
    for arguments in calls:
        _plans.clear_plans()
        wanted.append(outcome(op, arguments))
    _plans.clear_plans()
    assert [outcome(op, arguments) for arguments in calls] == wanted
    dispatches = driver.dispatches
    assert [outcome(op, arguments) for arguments in calls] == wanted
    assert driver.dispatches == dispatches
    return wanted


def altered(tensor):
    """Each differs from `tensor` in one respect."""
    yield tensor.clone()
    yield tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape)
    yield tensor.new_empty(2**31 // tensor.itemsize)[: tensor.numel()].view(tensor.shape)  # never touched
    yield tensor.new_empty(*tensor.shape[:-1], tensor.shape[-1] + 1)[..., :-1]
    yield torch.stack([tensor, tensor], 1)[:, 0]
    yield from (tensor[1:], torch.cat([tensor, tensor]), tensor[..., 1:], tensor[None], tensor.flatten()[0])
    yield from (tensor.to(dtype) for dtype in (torch.int32, torch.int64, torch.bfloat16))
    yield from (tensor.to("meta"), None, [tensor], (tensor,))


@on_both_chips
@pytest.mark.parametrize("op", CALLS)
def test_every_batch_size_launches_as_triton_would(op):
    outcomes = assert_as_if_first(op, [CALLS[op](size) for size in SIZES])
    assert not any(isinstance(one, str) for one in outcomes) and outcomes[0]


@on_both_chips
@pytest.mark.parametrize("op", CALLS)
def test_no_change_to_a_tensor_reuses_a_plan(op):
    arguments = CALLS[op](300)
    names = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)]
    for name in names:
        outcomes = assert_as_if_first(op, [arguments, *(arguments | {name: one} for one in altered(arguments[name]))])
        assert outcomes[0] != outcomes[1]


def test_a_stride_that_one_row_may_have_is_refused_for_two():
    calls = [CALLS["kv_write"](size) | {"slots": torch.zeros(size, 2, dtype=torch.int64)[:, 0]} for size in (1, 2)]
    one, two = assert_as_if_first("kv_write", calls)
    assert len(one) == 1 and two == "the last axis of slots must be dense, but has stride 2"


@on_both_chips
def test_pointers_into_a_tensor_keep_their_offsets():
    """A lone K of 18 is moved as 16 and 2, and one of 6 as 4 and 2, whose tail is misaligned unless it is null."""
    calls = []
    for blocks, dim in (4, 18), (0, 6), (4, 6):
        key, cache = torch.zeros(3, 1, dim).half(), torch.zeros(blocks, 4, 1, dim).half()
        tensors = {"key": key, "value": None, "k_cache": cache, "v_cache": None, "slots": torch.full((3,), -1)}
        calls.append(tensors | {"k_only": True})
    [launch] = assert_as_if_first("kv_write", calls)[-1]
    assert launch.arguments[1][1][0] == cache[..., 4:].data_ptr()


@on_both_chips
def test_every_block_of_a_list_is_looked_at_on_every_call():
    arguments, pool = CALLS["kv_convert"](3), torch.zeros(4 * 256 + 1)
    blocks = list(pool[:-1].view(4, 8, 2, 16))
    lasts = blocks[3], pool[-256:].view(8, 2, 16), blocks[3][1:], torch.zeros(2, 8, 16).transpose(0, 1)
    arguments |= {"src_pointers": torch.zeros(2, 4, dtype=torch.int64), "src_k": blocks}
    calls = [arguments | {"src_v": [*blocks[:3], last]} for last in lasts]
    [aligned], [misaligned], short, strided = assert_as_if_first("kv_convert", calls)
    assert aligned.kernel is not misaligned.kernel
    assert short.startswith("src_v[3] has shape") and strided == "src_v[3] must have the strides of src_v[0]"


def test_a_size_past_32_bits_gets_its_own_kernel():
    calls = [CALLS["tree_mask"](3) | {"mask": torch.empty(words, dtype=torch.int32)} for words in (2**31 - 1, 2**31)]
    [narrow], [wide] = assert_as_if_first("tree_mask", calls)
    assert (narrow.kernel.src.signature["capacity"], wide.kernel.src.signature["capacity"]) == ("i32", "i64")


def test_each_plain_argument_is_part_of_the_plan():
    changes = [{}, {"scale": 3}, {"normalize": True}, {"groups": 4}, {"tile": 2}, {"tile": 0}, {"local_start": 8}]
    outcomes = assert_as_if_first(
        "moe_route", [(arguments := CALLS["moe_route"](3))] + [arguments | c for c in changes]
    )
    assert all(one != outcomes[0] for one in outcomes[2:])


def test_the_scan_of_tree_mask_waits_for_all_before_it():
    scan, expand = outcome("tree_mask", CALLS["tree_mask"](1025))
    assert (scan.kernel.name, scan.kernel.options["launch_pdl"]) == ("scan", False)
    assert expand.kernel.options["launch_pdl"]


def test_a_profiler_hears_of_every_launch():
    heard, arguments = [], CALLS["kv_write"](3)
    outcome("kv_write", arguments)
    triton.knobs.runtime.launch_enter_hook.add(heard.append)
    outcome("kv_write", arguments)
    triton.knobs.runtime.launch_enter_hook.remove(heard.append)
    assert [launch.get()["name"] for launch in heard] == ["_kv_write"]


def test_a_cache_write_is_an_ordinary_launch():
    [launch] = outcome("kv_write", CALLS["kv_write"](3))
    assert not launch.kernel.options["launch_pdl"]


def test_new_token_counts_are_not_checked_or_dispatched_again_and_the_cache_is_bounded():
    arguments = CALLS["kv_write"](_plans.MOST_PLANS + 100)
    dispatches = driver.dispatches
    for tokens in range(2, len(arguments["slots"])):
        [launch] = outcome(
            "kv_write", arguments | {name: arguments[name][:tokens] for name in ("key", "value", "slots")}
        )
        assert launch.arguments[3] == tokens
    assert _plans._check.cache_info().misses == 1 and driver.dispatches == dispatches + 1
    assert _plans._plan.cache_info().currsize == _plans.MOST_PLANS


@pytest.mark.parametrize("op", CALLS)
def test_no_tensor_is_kept_alive(op):
    arguments = CALLS[op](300)
    storages = [weakref.ref(value.untyped_storage()) for value in arguments.values() if isinstance(value, torch.Tensor)]
    assert outcome(op, arguments) == outcome(op, arguments)
    del arguments
    assert [storage() for storage in storages] == [None] * len(storages)


def test_each_thread_launches_its_own_tensors_on_its_own_stream():
    def work(stream):
        driver.stream = stream
        for size in range(1, 200):
            arguments = CALLS["moe_topk"](size)
            [launch] = outcome("moe_topk", arguments)
            assert (launch.stream, *launch.arguments[1:3]) == (stream, arguments["ids"].data_ptr(), size)
        return stream

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(range(8))
