"""The bundled suites catch every planted fault, say what it is, and accept the right kernels."""

import pytest
from conftest import DEVICE
from helpers import OPS, run_case

from kvbench.core.mutants import Kind
from kvbench.report.rows import Row
from kvbench.selftest.examine import examine, impl_of, listed_cases, ordinary_cases
from kvbench.selftest.specimens import mutants_of

MUTANTS = {mutant.attribute: mutant for op in OPS.values() for mutant in mutants_of(op)}
FAULTS = [mutant for mutant in MUTANTS.values() if mutant.kind]
RIGHT = [mutant for mutant in MUTANTS.values() if not mutant.kind]
ON_GPU = DEVICE.type == "cuda"

# Words of the failure message, and the faults that must bring them out.
MESSAGES = {
    "V only": "k_strides_for_v k_scale_for_v k_blocks_for_v k_scale_of_1_skips_scaling",
    "K only": "kv_write__aligned_loads kv_fill__aligned_loads kv_gather__aligned_loads kv_convert__aligned_loads "
    "head_stride_as_row_size",
    "wrong": "dense_target source_offsets_wrap target_offsets_wrap",
    "never written; only dims 40 to 45": "whole_vectors_only",
    "only heads 1 to 2": "first_head_scale",
    "holds the other of K and V": "pool_has_v_first",
    "changed an input": "scales_its_input_in_place overwrites_first_sparse",
    "wrote where the contract assigns nothing": "clears_the_unused_rows moves_whole_pages clears_the_whole_buffer",
    "block 0, row 0": "padding_goes_to_slot_0 every_row_is_live",
    "k_cache[": "only_minus_1_is_padding drops_the_sinks ring_without_its_spare_block triton_unmasked_columns",
    "k_cache[block 3": "triton_int32_slots_overflow",
    "key[": "starts_on_a_page_boundary",
    "never written": "slot_0_ends_up_as_padding stops_at_an_empty_sequence skips_empty_batches",
    "only token 65535": "kv_write__grid_of_16_bits kv_fill__grid_of_16_bits kv_gather__grid_of_16_bits "
    "kv_convert__grid_of_16_bits",
    "ZeroDivisionError": "divides_by_the_token_count",
    "got nan": "one_row_too_many nan_spoils_every_head",
    "on a second call": "remembers_slots remembers_block_table remembers_dst_table remembers_k_scale",
    "on replay": "graph_bakes_in_slots",
    "did not wait": "triton_does_not_wait",
    "wrote before the tensor": "triton_padding_as_an_index",
    "looks like truncation": "truncates triton_cast_truncates",
    "overflow does not saturate": "int8_wraps_round overflows_to_nan unit_scale_is_a_plain_cast",
    "only where the input is NaN": "clamps_nan",
    "wanted -128": "stops_at_minus_127",
    "off by one code": "rounds_through_fp16",
    "got code": "flushes_subnormals nibbles_swapped",
    "k_scale[": "masked_lanes_count_as_zero",
    "got nan, wanted 1.5": "constant_rows_give_nan",
    "got inf": "range_overflows_fp16",
    "only codes 0x7f, 0xff": "nan_code_loads_as_480",
    "only codes 0x7c, 0xfc": "infinity_loads_as_finite",
    "for code": "loads_through_fp16 affine_zero_slightly_off",
    "[token": "bf16_scores maximum_starts_at_zero",
    "is better": "dense_logits first_512_experts ignores_the_bias",
    "from groups": "ignores_groups",
    "weights[token 0": "ignores_the_scale",
    "only rows with NaN or infinity": "nan_rows_repeat_an_id",
    "weights[token": "normalizes_without_epsilon moe_topk__softmax_without_a_peak moe_route__softmax_without_a_peak "
    "bias_in_the_weights",
    "weights[token 65535": "moe_topk__grid_of_16_bits moe_route__grid_of_16_bits",
    "packed[token 0": "records_with_halves_swapped",
    "row_to_token[row": "maps_disagree_across_tiles",
    "expert_counts[expert": "local_range_ignores_the_stride",
    "expert_counts[expert 0]": "adds_to_the_counts",
    "wanted -1": "minus_1_is_the_last_expert",
    "tile_expert[tile 0]": "global_experts_in_the_tiles",
    "tile_limit[": "limit_of_the_whole_expert",
    "num_rows[": "a_full_tile_counts_twice",
    "given twice": "rank_wraps_at_a_tile",
    "of token 65536": "tokens_in_16_bits",
    "sets bits but never clears them": "only_sets_bits",
    "got 1, wanted 0, for tree node": "causal",
    "mask[request": "rows_sized_by_each_request instances_as_one_tile ignores_the_key_count",
    "for tree node 3": "one_word_a_row",
    "wrote past the end": "overruns_a_short_mask",
    "total_words[entry 0]": "no_total_without_requests",
    "offsets[request 65536]": "tree_mask__grid_of_16_bits",
    "out[sequence": "sequences_end_on_a_tile bias_by_query_minus_key scale_from_the_head_size q_strides_for_v "
    "undeclared_tf32 weighs_dead_rows_by_zero encoder_attention__softmax_without_a_peak",
    "out[request 0": "requests_of_equal_length",
    "as if key 77777 of 100003 were left out": "loses_key_77777",
    "as if key 65536 of 100003 were counted twice": "splits_share_key_65536",
    "as if key 100003 of 100003 were visible": "long_requests_have_a_key_too_many",
}
WORDS = {name: words for words, names in MESSAGES.items() for name in names.split()}
KILLS_ITS_PROCESS = "triton_follows_unused_entries"  # so test_selftest.py runs it, in a worker


def verify_here(jobs):
    for job in jobs:
        for impl in job.impls:
            outcome = run_case(job.case, impl)
            yield Row(job.case, impl, outcome.status, outcome.reason, outcome.columns)


def named(mutant):
    return mutant.attribute


@pytest.mark.parametrize(
    "fault",
    [pytest.param(one, marks=[pytest.mark.gpu] * one.needs_gpu) for one in FAULTS if one.name != KILLS_ITS_PROCESS],
    ids=named,
)
def test_a_fault_is_caught_and_named(fault):
    [finding] = examine([fault], verify_here, ON_GPU)
    assert finding.result == "caught", finding
    assert WORDS.get(fault.attribute, WORDS.get(fault.name, "")) in finding.row.reason


def test_every_expected_message_has_its_fault():
    assert set(WORDS) <= {name for fault in FAULTS for name in (fault.name, fault.attribute)}


@pytest.mark.skipif(ON_GPU, reason="a race may show on any case")
@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault.needs_gpu], ids=named)
def test_a_fault_that_needs_a_gpu_is_right_without_one(fault):
    assert run_case(ordinary_cases(fault.op)[0], impl_of(fault)).status == "pass"


@pytest.mark.parametrize("mutant", RIGHT, ids=named)
def test_a_right_kernel_passes_a_sample_of_its_suite(mutant):
    small = [case for case in listed_cases(mutant.op) if "6553" not in case.label]
    plain = [case for case in small if not case.chosen.keys() & OPS[mutant.op].features.keys()]
    sample = dict.fromkeys(small[:: len(small) // 8] + plain[:: len(plain) // 3])
    outcomes = [run_case(case, impl_of(mutant)) for case in sample]
    assert [outcome.reason for outcome in outcomes if outcome.status not in ("pass", "unsupported", "skipped")] == []
    assert sum(outcome.status == "pass" for outcome in outcomes) >= 2


def test_the_mutants_cover_every_op_and_kind():
    on_a_cpu = [fault for fault in FAULTS if not fault.needs_gpu]
    assert {fault.kind for fault in on_a_cpu} == set(Kind)
    for mutants, least in (on_a_cpu, 50), (RIGHT, 12):
        assert {mutant.op for mutant in mutants} == set(OPS)
        assert len({mutant.name for mutant in mutants}) >= least
        assert any(mutant.name.startswith("triton_") for mutant in mutants)


@pytest.mark.parametrize("op", OPS)
def test_a_kernel_with_no_features_meets_every_check(op):
    labels = [case.label for case in listed_cases(op) if not case.chosen.keys() & OPS[op].features.keys()]
    # The other ops take dense tables, whose int32 entries cannot number 2^31 elements.
    far = ["far"] * (op not in ("moe_permute", "tree_mask", "encoder"))
    checks = ["misalign", "replays", "repeats", "early_signal", "=65537", *far]
    assert [check for check in checks if not any(check in label for label in labels)] == []
