"""The reference against answers from elsewhere, and what the judge can see and says."""

import math

import pytest
import torch
from conftest import DEVICE
from helpers import arguments_of, cases_of, mutant, run
from torch.nn.functional import scaled_dot_product_attention

import kvbench
from kvbench.core.call import Call
from kvbench.ops.paged_attention.keys import read_keys
from kvbench.ops.paged_attention.reference import expected
from kvbench.run.case_run import CaseRun, lay_out
from kvbench.sweep.cases import make_case

OP = "paged_attention"


def call_of(case, number=0):
    inputs = CaseRun(case, DEVICE).inputs(number)
    return Call(inputs, inputs.snapshot)


def bias_of(a, request, count):
    """[heads, queries, keys], one entry at a time."""
    length = int(a["kv_lens"][request])
    cached, bias = length - count, torch.full((a["q"].shape[1], count, length), -math.inf, dtype=torch.float64)

    def sees(query, node):
        return node <= query if a["tree"] is None else int(a["tree"][request, query, node // 32]) >> node % 32 & 1

    position = [*range(cached), *(cached + sum(sees(i, j) for j in range(count)) - 1 for i in range(count))]
    for query in range(count):
        for key in range(length):
            distance = position[key] - position[cached + query]
            if (key < cached or sees(query, key - cached)) and -distance < (a["window"] or math.inf):
                bias[:, query, key] = 0 if a["alibi"] is None else a["alibi"].double().cpu() * distance
    return bias.to(a["q"].device)


@pytest.mark.parametrize(
    "axes",
    [
        {"group": 3, "block_size": 7},
        {"q_len": 5, "mixed": True, "seqs": 7, "window": 9, "alibi": True, "dead": "nan"},
        {"q_len": 34, "tree": "branching", "window": 4, "alibi": True, "seqs": 2},
        {"q_len": 2, "heads": 1, "k_only": True, "v_head_dim": 48},
    ],
    ids=str,
)
def test_the_reference_agrees_with_torchs_attention_under_an_explicit_mask(axes):
    call = call_of(make_case(OP, {"seq_len": 40} | axes))
    a, answer = call.before, expected(call)
    starts = range(len(a["kv_lens"]) + 1) if a["cu_q_lens"] is None else a["cu_q_lens"].tolist()
    for request, length in enumerate(a["kv_lens"].tolist()):
        rows = slice(starts[request], starts[request + 1])
        caches = a["k_cache"], a["k_cache"][..., :48] if a["k_only"] else a["v_cache"]
        k, v = (cache[a["block_table"][request]].flatten(0, 1)[:length].nan_to_num() for cache in caches)
        q, k, v = (x.double().transpose(0, 1) for x in (a["q"][rows], k, v))
        bias = bias_of(a, request, q.shape[1])
        wanted = scaled_dot_product_attention(q, k, v, bias, scale=a["scale"], enable_gqa=True)
        torch.testing.assert_close(answer.out[rows], wanted.transpose(0, 1))


def one_request(keys, values, queries=1, q=0.0, **features):
    """Heads of size 1, and a key a block."""

    def column(numbers):
        return torch.tensor(numbers, dtype=torch.float32).view(-1, 1, 1)

    return {
        "q": column([q] * queries),
        "k_cache": column(keys)[:, None],
        "v_cache": column(values)[:, None],
        "block_table": torch.arange(len(keys), dtype=torch.int32)[None],
        "kv_lens": torch.tensor([len(keys)], dtype=torch.int32),
        "out": column([0] * queries),
        "scale": 1.0,
        "max_kv_len": len(keys),
        "cu_q_lens": torch.tensor([0, queries], dtype=torch.int32),
        "max_q_len": queries,
        "lse": torch.zeros(queries, 1),
        **features,
    }


FORK = torch.tensor([[[0b001], [0b011], [0b101]]], dtype=torch.int32)
CAPPED = math.exp(math.tanh(2))


@pytest.mark.parametrize(
    ("arguments", "outputs", "sums"),
    [
        (one_request([0] * 6, range(6), window=3), [4], [3]),
        (one_request([0] * 6, range(6), 2), [2, 2.5], [5, 6]),
        (one_request([0] * 4, range(4), 3, tree=FORK), [1 / 2, 1, 4 / 3], [2, 3, 3]),
        (one_request([0] * 4, range(4), 3, tree=FORK, window=2), [1 / 2, 3 / 2, 2], [2, 2, 2]),
        (one_request([0, 0], [0, 1], alibi=torch.tensor([math.log(4)])), [0.8], [1.25]),
        (one_request([0], [1], sinks=torch.tensor([math.log(4)]), softcap=0.5, scale=0.25), [0.2], [5]),
        (one_request([0, 2], [0, 1], q=1.0, softcap=1.0), [CAPPED / (1 + CAPPED)], [1 + CAPPED]),
    ],
    ids=["window", "causal", "tree", "a tree's window", "alibi", "sink", "softcap"],
)
def test_answers_worked_out_on_paper_pass_and_others_fail(arguments, outputs, sums):
    def giving(error):
        def kernel(out, lse, **_):
            out.copy_(torch.tensor(outputs).view_as(out) + error)
            lse.copy_(torch.tensor(sums).log().view_as(lse))

        return kernel

    kvbench.check(OP, giving(0), **arguments)
    with pytest.raises(AssertionError, match=r"out\[request 0, query 0, head 0, dim 0\]"):
        kvbench.check(OP, giving(1e-4), **arguments)


def test_a_weight_may_be_lost_only_if_it_is_subnormal():
    def first_key_alone(out, lse, **_):
        out.zero_(), lse.zero_()

    kvbench.check(OP, first_key_alone, **one_request([0, -88], [0, 100], q=1.0))
    with pytest.raises(AssertionError, match=r"got 0, wanted 4\.47"):
        kvbench.check(OP, first_key_alone, **one_request([0, -86], [0, 100], q=1.0))


def test_every_one_of_100_000_keys_moves_some_output_past_its_bound():
    case = next(case for case in cases_of(OP) if case.axes.seq_len > 100_000 and case.axes.seqs == 1)
    key, shows = torch.arange(case.axes.seq_len), torch.tensor(False)
    for number in range(2):
        call = call_of(case, number)
        a, answer = call.before, expected(call)
        k, v = (rows.values[0, 0] for rows in read_keys(call, key[:1].to(a["q"].device), key[None].to(a["q"].device)))
        weight, head = ((k @ a["q"][0].double().T) * a["scale"] - answer.lse[0]).exp().max(1)
        value, dim = v.max(1)
        # A faulty kernel also rounds, by up to half of what the bound allows.
        shows = shows | (weight * value > 1.5 * answer.out_bound[0, head, dim]).cpu()
    assert shows.all()


@pytest.mark.parametrize("quant", ["none", "fp8_e4m3", "uint8_affine", "int4_token", "nvfp4"])
@pytest.mark.parametrize(
    ("change", "words"), [(-1, "key 4998 of 4999 were left out"), (1, "key 4999 of 4999 were visible")]
)
def test_a_key_too_few_or_too_many_is_named(quant, change, words):
    def miscounts(kv_lens, **rest):
        kvbench.baseline(OP)(**rest | {"kv_lens": kv_lens + change, "max_kv_len": 5000})

    outcome = run(OP, miscounts, values="positions", seqs=1, seq_len=4999, heads=1, quant=quant)
    assert outcome.status == "fail" and f"as if {words}" in outcome.reason


def test_no_key_is_named_where_several_would_do():
    outcome = run(OP, mutant(OP, "ignores_the_softmax_scale"), head_dim=16)
    assert outcome.status == "fail" and "as if" not in outcome.reason


def test_an_lse_in_base_2_is_recognised():
    assert "a logarithm to base 2" in run(OP, mutant(OP, "lse_in_base_2"), lse=True).reason


@pytest.mark.parametrize(
    ("axes", "status"), [({}, "pass"), ({"lse": True, "sinks": True}, "pass"), ({"lse": True}, "fail")]
)
def test_a_request_with_no_key_is_free_unless_it_could_be_merged(axes, status):
    assert run(OP, mutant(OP, "no_key_gives_nan"), lengths="holes", seqs=7, **axes).status == status


def test_rounding_to_fp8_passes_only_if_it_is_declared():
    axes, declared = {"quant": "fp8_e4m3", "values": "spike"}, mutant(OP, "declared_fp8_products")
    assert run(OP, declared, **axes).status == "pass"
    assert run(OP, lambda **arguments: declared(**arguments), **axes).status == "fail"


def test_a_skewed_batch_needs_the_memory_of_its_own_keys_and_not_of_all_at_the_longest():
    case = make_case(OP, {"heads": 8, "head_dim": 128, "seqs": 64, "seq_len": 65536, "lengths": "skewed"})
    laid_out = lay_out(case)
    assert laid_out.cost.bytes == ((65536 + 63 * 512) * 2 * 8 + 64 * 2 * 32) * 128 * 2
    assert laid_out.peak_bytes(on_gpu=True) < 12 << 30


def test_the_least_traffic_counts_only_the_keys_in_sight():
    cost = CaseRun(make_case(OP, {"seqs": 2, "seq_len": 1000, "lengths": "equal", "window": 100}), DEVICE).cost
    assert cost.bytes == 2 * (100 * 2 * 2 * 64 + 2 * 8 * 64) * 2
    assert cost.flops == 2 * 100 * 8 * 4 * 64


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda a: a.update(max_kv_len=3), "max_kv_len is 3"),
        (lambda a: a.update(max_q_len=1), "max_q_len is 1, but a request has 2 queries"),
        (lambda a: a["kv_lens"].fill_(1), "must count the request's new tokens too"),
        (lambda a: a["block_table"][:, 0].fill_(-1), "block_table is out of range"),
        (lambda a: a["v_cache"].fill_(math.nan), r"v_cache\[\d+, 0\] is seen and not finite"),
        (lambda a: a.update(q=a["q"][:, :7], out=a["out"][:, :7]), "2 heads do not divide q's 7"),
        (lambda a: a.update(softcap=0), "None turns it off"),
        (lambda a: a.update(tree=a["kv_lens"].new_zeros(3, 1, 1)), "tree has 1 nodes"),
    ],
)
def test_arguments_that_break_the_contract_are_refused(spoil, cause):
    arguments, _ = arguments_of(OP, q_len=2)
    spoil(arguments)
    with pytest.raises(ValueError, match=cause):
        kvbench.check(OP, kvbench.baseline(OP), **arguments)


def test_two_halves_of_the_keys_merge_into_the_whole():
    a, _ = arguments_of(OP, seq_len=64, lengths="equal", lse=True, dtype="fp32")
    sides = {}
    for side, entries in ("a", slice(1)), ("b", slice(1, 4)):
        table = a["block_table"][:, entries].contiguous()
        outputs = {"out": torch.empty_like(a["out"]), "lse": torch.empty_like(a["lse"])}
        kvbench.baseline(OP)(**a | outputs | {"block_table": table, "kv_lens": a["kv_lens"] * 0 + 16 * table.shape[1]})
        sides |= {f"{name}_{side}": tensor for name, tensor in outputs.items()}
    kvbench.check(OP, lambda out, lse, **_: kvbench.baseline("merge_attention")(**sides, out=out, lse=lse), **a)
