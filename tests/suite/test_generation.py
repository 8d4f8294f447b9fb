"""What a generated suite holds, worked out apart from the generator's own bookkeeping."""

import subprocess
import sys
from itertools import combinations, islice, product

import pytest
from helpers import OPS, environment
from small_op import Double

from kvbench.core.op_info import OpInfo
from kvbench.selftest.examine import suite_of
from kvbench.suite.drawing import Drawer
from kvbench.suite.generate import generate, space_of

DOUBLE = OpInfo(Double)
OWN = {"tokens": [1, 5, 33], "width": [1, 16, 46], "dtype": ["bf16", "fp16", "fp32"]}


def cases(depth, op=DOUBLE, **domain):
    return generate(space_of(op, domain, {}), depth, [*domain]).cases


def models_of(op):
    return OPS[op].definition.models.values()


def tuples(found, size):
    return {frozenset(items) for case in found if case["tokens"] for items in combinations(case.items(), size)}


@pytest.mark.parametrize(("depth", "size"), [("quick", 1), ("standard", 2), ("deep", 3)])
def test_each_depth_holds_its_tuples_in_cases_with_work(depth, size):
    probes = OWN | {"misalign": [True], "strided_tensor": ["x", "out"]}
    wanted = {
        frozenset(zip(names, values, strict=True))
        for names in combinations(probes, size)
        for values in product(*(probes[name] for name in names))
    }
    # One row has no stride to get wrong.
    wanted = {one for one in wanted if not (("tokens", 1) in one and "strided_tensor" in dict(one))}
    assert wanted - tuples(cases(depth), size) == set()


def test_a_narrow_domain_keeps_every_hazard():
    found = cases("standard", dtype=["fp16"], width=[96, 112])
    assert {(case["dtype"], case["width"]) for case in found} == {("fp16", 96), ("fp16", 112)}
    for width, name in product((96, 112), ("strided_tensor", "misaligned_tensor", "far_tensor")):
        assert {case[name] for case in found if case["width"] == width and case["tokens"] > 1} >= {"x", "out"}


def test_a_pair_counts_only_where_it_can_matter():
    live = [case.axes for case in suite_of("kv_write") if case.axes.live_tokens]
    layouts, formats = (OPS["kv_write"].axes[name].probes for name in ("layout", "quant"))
    assert {(axes.layout, axes.quant) for axes in live} == set(product(layouts, formats))
    assert {axes.quant for axes in live if axes.layout == "hnd" and min(axes.heads, axes.block_size) > 1} == {*formats}


def test_each_model_meets_each_hazard():
    op, found = OPS["moe_topk"], [case.by_axis for case in suite_of("moe_topk")]
    for model in op.definition.models.values():
        own = [case for case in found if case["tokens"] > 1 and model.items() <= case.items()]
        for name in "values", "strides", "masked", "misalign", "far_tensor":
            assert {case[name] for case in own} == set(op.axes[name].probes), (model, name)


@pytest.mark.parametrize(("op", "feature"), [("moe_combine", "shared"), ("moe_route", "packed")])
def test_an_option_is_on_in_many_more_cases_than_its_pairs_need(op, feature):
    """A kernel takes another path for it, on which two more values may have to meet."""
    found = cases("standard", OPS[op])
    own_shapes = [case for case in found if not any(model.items() <= case.items() for model in models_of(op))]
    assert sum(case[feature] for case in own_shapes) > len(own_shapes) / 3


@pytest.mark.parametrize(
    ("op", "axis"), [("kv_fill", "window"), ("paged_attention", "window"), ("rope_write", "rope_start")]
)
def test_an_offset_is_tried_at_one_and_at_odd_and_round_sizes(op, axis):
    sizes = {case.by_axis[axis] or 0 for case in suite_of(op)}
    assert 1 in sizes and any(size > 16 and size % 2 for size in sizes) and sizes & {32, 64, 128}


def test_cheap_cases_come_first():
    found = suite_of("moe_permute")
    assert max(case.axes.tokens for case in found[:100]) < 65_537 == max(case.axes.tokens for case in found)


def test_the_same_suite_in_every_process():
    command = [sys.executable, "-m", "kvbench", "verify", "--op", "moe_permute", "--dry-run"]
    first, second = (
        subprocess.run(command, env=environment() | {"PYTHONHASHSEED": seed}, capture_output=True, check=True).stdout
        for seed in "12"
    )
    assert first == second and first.count(b"moe_permute-") > 100


def test_random_cases_are_valid_new_repeatable_and_between_the_probes():
    def drawn(seed):
        return list(islice(Drawer(space_of(OPS["moe_topk"], {}, {}), {}, seed, on_gpu=False), 100))

    found = drawn(0)
    assert found == drawn(0) != drawn(1)
    assert len({OPS["moe_topk"].valid_axes(case) for case in found}) == 100
    assert len({case["experts"] for case in found} - set(OPS["moe_topk"].axes["experts"].probes)) > 15
