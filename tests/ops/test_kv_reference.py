"""The KV references, against things that we did not write and against plain scalar loops."""

import hashlib
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from helpers import arguments_of, cases_of, run

from kvbench.core.codebook import codebook
from kvbench.core.memory import bits_of
from kvbench.core.random import CPU, Random
from kvbench.kernels.kv_write import kv_write
from kvbench.sweep.cases import make_case

EVERY_FP16 = np.arange(65536, dtype=np.uint16).view(np.float16).astype(np.float32)
NUMBERS = EVERY_FP16[~np.isnan(EVERY_FP16)]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
        ("e4m3fnuz", ml_dtypes.float8_e4m3fnuz),
        ("e2m1", ml_dtypes.float4_e2m1fn),
    ],
)
def test_float_codes_equal_ml_dtypes(name, kind):
    values = np.arange(2 ** ml_dtypes.finfo(kind).bits, dtype=np.uint8).view(kind).astype(np.float64)
    assert codebook(name, CPU).values.numpy().tobytes() == values.tobytes()
    largest = float(ml_dtypes.finfo(kind).max)
    wanted = np.clip(NUMBERS, -largest, largest).astype(kind).view(np.uint8)
    assert np.array_equal(codebook(name, CPU).encode(torch.from_numpy(NUMBERS).double()), wanted)


@pytest.mark.parametrize(("name", "low", "high"), [("int8", -128, 127), ("uint8", 0, 255), ("uint4", 0, 15)])
def test_integer_codes_equal_numpy(name, low, high):
    wanted = np.rint(np.clip(NUMBERS, low, high)).astype(np.int32).astype(np.uint8)
    assert np.array_equal(codebook(name, CPU).encode(torch.from_numpy(NUMBERS).double()), wanted)


def test_exactly_one_value_is_nearest_away_from_ties():
    book, codes = codebook("e4m3", CPU), torch.arange(256).byte()
    for real, wanted in (0.74, 0.75), (465, 448), (-1e30, -448), (17.1, 18):
        accepted = book.is_nearest(codes, torch.tensor(real, dtype=torch.float64), torch.zeros(()))
        assert book.decode(codes[accepted]).tolist() == [wanted]
    assert not book.is_nearest(codes, torch.tensor(math.nan), torch.zeros(())).any()


def fill_by_loops(key, value, k_cache, v_cache, seq_lens, block_table, *, contiguous, window, sinks):
    page = k_cache.shape[1]
    bubble = 0 if contiguous else -sinks % page
    extra = not contiguous and (block_table.shape[2] - 1) * page >= window + bubble
    for seq, length in enumerate(seq_lens.tolist()):
        for token in range(length):
            if token < sinks or token >= length - (window - sinks):
                at = token if token < sinks else sinks + bubble + (token - sinks) % (window - sinks + page * extra)
                for side, (source, cache) in enumerate([(key, k_cache), (value, v_cache)]):
                    cache[seq if contiguous else block_table[seq, side, at // page], at % page] = source[seq, :, token]


def gather_by_loops(k_cache, v_cache, block_table, cu_seq_lens, key, value, *, starts):
    for seq, start in enumerate(starts.tolist()):
        for token, row in enumerate(range(cu_seq_lens[seq], cu_seq_lens[seq + 1])):
            entry, within = divmod(start + token, k_cache.shape[1])
            key[row], value[row] = k_cache[block_table[seq, entry], within], v_cache[block_table[seq, entry], within]


def convert_by_loops(
    src_k,
    src_v,
    dst_k,
    dst_v,
    src_table,
    dst_table,
    src_cu_block_counts,
    dst_cu_block_counts,
    seq_lens,
    *,
    dst_pointers,
):
    src_page, dst_page = len(src_k[0]), len(dst_k[0])
    for seq, length in enumerate(seq_lens.tolist()):
        for token in range(length):
            origin = src_table[src_cu_block_counts[seq] + token // src_page]
            goal = dst_table[dst_cu_block_counts[seq] + token // dst_page]
            for src, dst in (src_k, dst_k), (src_v, dst_v):
                dst[goal][token % dst_page] = src[origin][token % src_page]


@pytest.mark.parametrize("layout", ["hnd", "contiguous"])
@pytest.mark.parametrize("sinks", [0, 3, 8])
@pytest.mark.parametrize("width", [5, 6, 64])
def test_fill_agrees_with_a_loop(layout, sinks, width):
    axes = {"heads": 1, "seq_len": 100, "block_size": 8, "window": 32, "sinks": sinks, "table_width": width}
    assert run("kv_fill", fill_by_loops, layout=layout, **axes).status == "pass"


def test_gather_and_convert_agree_with_loops():
    assert run("kv_gather", gather_by_loops, starts=True, lengths="holes", seqs=7, block_size=7).status == "pass"
    for layout in "nhd", "apart":
        assert run("kv_convert", convert_by_loops, dst_layout=layout, src_block_size=7, spare_blocks=2).status == "pass"


def test_nvfp4_agrees_with_a_loop_over_ml_dtypes():
    def write(key, k_cache, slots, *, quant, k_only, k_scale, k_global_scale):
        overall = np.float32(k_global_scale.item())
        for row, slot in zip(key.float().cpu().numpy(), slots.tolist(), strict=True):
            for group, x in enumerate(row.reshape(-1, 16)):
                scale = (np.abs(x).max() / (6 * overall)).astype(ml_dtypes.float8_e4m3fn)
                codes = np.clip(x / (np.float32(scale) * overall), -6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
                bits_of(k_scale)[(*divmod(slot, 16), 0, group)] = int(scale.view(np.uint8))
                k_cache[(*divmod(slot, 16), 0)][group * 8 :][:8] = torch.from_numpy(codes[::2] | codes[1::2] << 4)

    assert run("kv_write", write, quant="nvfp4", heads=1, k_only=True).status == "pass"


@pytest.mark.parametrize("op", ["kv_write", "kv_fill", "kv_convert"])
def test_suites_try_every_16_bit_pattern_in_each_static_format(op):
    covered = set()
    for case in cases_of(op):
        if (
            case.axes.values == "bits"
            and case.axes.dtype in ("fp16", "bf16")
            and not getattr(case.axes, "dequantize", 0)
        ):
            arguments, _ = arguments_of(op, **case.chosen)
            if len(bits_of(arguments.get("key", arguments.get("src_k"))).unique()) == 65536:
                covered.add((case.axes.dtype, case.axes.quant))
    static = ["int8", "fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz", "uint8_affine"]
    assert covered >= {(dtype, quant) for dtype in ("fp16", "bf16") for quant in static}


def test_quantised_rows_record_their_error():
    coarse, fine = (run("kv_write", "torch", quant=quant).columns for quant in ("int4_token", "uint8_token"))
    assert (coarse["bytes_per_token"], fine["bytes_per_token"]) == (2 * 8 * (64 + 8), 2 * 8 * (128 + 8))
    assert fine["snr_db"] - coarse["snr_db"] == pytest.approx(20 * math.log10(255 / 15), abs=0.5)
    assert coarse["max_error"] / fine["max_error"] == pytest.approx(255 / 15, rel=0.25)
    assert run("kv_gather", "torch", quant="int4_token").columns["snr_db"] == pytest.approx(coarse["snr_db"], abs=0.5)


def digest(*tensors):
    return hashlib.sha256(b"".join(bits_of(tensor).cpu().numpy().tobytes() for tensor in tensors)).hexdigest()[:12]


def test_random_words_are_splitmix64():
    state, mask, wanted = int.from_bytes(hashlib.sha256(b"x").digest()[:8], "little"), 2**64 - 1, []
    for _ in range(5):
        z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        wanted.append(z ^ z >> 31)
        state = state + 0x9E3779B97F4A7C15 & mask
    assert [word & mask for word in Random("x").words(5).tolist()] == wanted


def test_values_that_are_drawn_in_pieces_are_the_same(monkeypatch):
    whole = Random("x").normal((5, 7))
    monkeypatch.setattr("kvbench.core.random._VALUES_A_PIECE", 8)
    assert Random("x").normal((5, 7)).equal(whole)


def test_case_ids_and_data_never_change():
    assert make_case("kv_write", {"tokens": 5}).id == "kv_write-1d0a10d038"
    assert make_case("kv_write", {"tokens": 5, "heads": 8}).id == "kv_write-1d0a10d038"
    arguments, _ = arguments_of("kv_write", tokens=5)
    assert digest(arguments["key"], arguments["value"], arguments["slots"]) == "524fa59048e8"


def test_the_interpreter_and_the_gpu_store_the_same_bits():
    stored = []
    for quant in "int8", "fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz", "uint8_affine", "fp8_token", "int4_token", "nvfp4":
        arguments, _ = arguments_of(
            "kv_write", quant=quant, tokens=64, values="normal" if "token" in quant or quant == "nvfp4" else "bits"
        )
        arguments["key"].nan_to_num_(0.0, math.inf, -math.inf)  # the sign of a NaN is not defined
        kv_write(**arguments)
        stored += [arguments["k_cache"], arguments["k_scale"]]
    assert digest(*stored) == "3ef13c219fb8"
