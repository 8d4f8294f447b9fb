"""Judges the rows that one side of a KV transfer delivered, and says what kind of fault it sees."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from kvbench.core.call import Call
from kvbench.core.faults import Fault, FaultKind
from kvbench.core.memory import bits_of
from kvbench.core.quant import Quantizer, Scaling
from kvbench.core.strays import first_true
from kvbench.ops._kv.side import Side, in_chunks


def _extent(wrong: Tensor) -> Iterator[str]:
    """Where the wrong elements cluster. A few say nothing, since they cluster by chance."""
    if int(wrong.sum()) < 4:
        return
    for axis, name in enumerate(("token", "head", "dim")):
        hit = wrong.any(dim=tuple(other for other in range(3) if other != axis)).nonzero()[:, 0]
        first, last = int(hit[0]), int(hit[-1])
        if len(hit) < wrong.shape[axis] and len(hit) == last - first + 1:
            yield f"only {name} {first}" if first == last else f"only {name}s {first} to {last}"


def _position(call: Call, side: Side, name: str, at: tuple[int, ...]) -> dict[str, int]:
    """`at` is token, head and dim among the rows that move."""
    axes, goal = call.axes_of(name), side.move.goal
    position = {axis: int(index[at[0]]) for axis, index in zip(axes, goal, strict=False) if isinstance(index, Tensor)}
    position |= {"head": at[1], "dim": at[2], "group": at[2]}
    if "chunk" in axes:
        position["chunk"], position["dim"] = divmod(at[2], call.before[name].shape[-1])
    return {axis: position[axis] for axis in axes}


def fault_in_rows(
    call: Call, side: Side, name: str, wrong: Tensor, values: tuple[object, object], about: str, patterns: Iterable[str]
) -> Fault:
    """`values` are what the first wrong element is and should be."""
    at, same = first_true(wrong), call.unchanged(name, side.move.goal)
    same = same[..., None] if same.ndim == 2 else same.flatten(2)
    kind = FaultKind.wrong_value
    if (same[wrong] if same.shape == wrong.shape else same[wrong.any(-1)]).all():
        kind, patterns = FaultKind.never_written, ()
    about = " ".join(filter(None, (about, f"in token {at[0]} of those moved")))
    position, notes = _position(call, side, name, at), [*patterns, *_extent(wrong)]
    return Fault(name, position, *values, int(wrong.sum()), wrong.numel(), kind, about=about, notes=notes)


def _judge_copy(call: Call, side: Side, other: Side | None) -> Fault | None:
    rows, got = side.source_rows(), call.take(side.move.target, side.move.goal).flatten(2)
    wrong = bits_of(got) != bits_of(rows)
    if not wrong.any():
        return None
    at, patterns = first_true(wrong), []
    if other and bits_of(other.source_rows()).equal(bits_of(got)):
        patterns.append("holds the other of K and V")
    elif ((got == rows) | (got.isnan() & rows.isnan())).all():
        patterns.append("only the sign of a zero or the bits of a NaN differ")
    return fault_in_rows(call, side, side.move.target, wrong, (got[at].item(), rows[at].item()), "", patterns)


def _judge_parameter(
    call: Call, side: Side, quantizer: Quantizer, kind: str, x: Tensor, stored: Scaling
) -> Fault | None:
    check = quantizer.wrong_scales if kind == "scale" else quantizer.wrong_zeros
    wrong = in_chunks(x, lambda part: check(x[part].double(), stored.rows(part)))
    if not wrong.any():
        return None
    at = first_true(wrong)
    row = slice(at[0], at[0] + 1)
    wanted = getattr(quantizer.scaling_for(x[row].double(), side.given.rows(row)), kind)[0][at[1:]]
    return fault_in_rows(
        call, side, f"{side.name}_{kind}", wrong, (float(getattr(stored, kind)[at]), float(wanted)), "", ()
    )


def _judge_store(call: Call, side: Side, quantizer: Quantizer) -> Fault | None:
    x, (codes, stored) = side.source_rows(), side.storage.read(call.take, side.given)
    for kind in quantizer.scheme.stored:
        if fault := _judge_parameter(call, side, quantizer, kind, x, stored):
            return fault
    wrong = in_chunks(x, lambda part: quantizer.wrong_codes(x[part].double(), codes[part], stored.rows(part)))
    if not wrong.any():
        return None
    book, at = quantizer.book, first_true(wrong)
    reals = in_chunks(x, lambda part: quantizer.quotient(x[part].double(), stored.rows(part)))
    got, wanted = (f"{book.decode(code):g} (0x{int(code):02x})" for code in (codes[at], book.encode(reals[at])))
    about = f"for {x[at]:.9g}, which scales to {reals[at]:.9g},"
    patterns = _code_patterns(quantizer, codes[wrong], reals[wrong])
    return fault_in_rows(call, side, side.move.target, wrong, (f"code {got}", wanted), about, patterns)


def _judge_load(call: Call, side: Side, quantizer: Quantizer) -> Fault | None:
    codes, scaling = side.storage.read(side.part_before, side.given)
    got = call.take(side.move.target, side.move.goal)
    wrong = in_chunks(got, lambda part: quantizer.wrong_values(codes[part], scaling.rows(part), got[part]))
    if not wrong.any():
        return None
    at, few, patterns = first_true(wrong), codes[wrong].unique(), []
    row = slice(at[0], at[0] + 1)
    wanted = quantizer.load(codes[row], scaling.rows(row))[0][at[1:]]
    if len(few) <= 4 <= int(wrong.sum()):
        patterns.append(f"only codes {', '.join(f'0x{int(code):02x}' for code in few)}")
    about = f"for code 0x{int(codes[at]):02x}"
    return fault_in_rows(call, side, side.move.target, wrong, (float(got[at]), float(wanted)), about, patterns)


def judge_side(call: Call, side: Side, other: Side | None) -> Fault | None:
    if side.quantizer is None:
        return _judge_copy(call, side, other)
    return _judge_load(call, side, side.quantizer) if side.loads else _judge_store(call, side, side.quantizer)


def _code_patterns(quantizer: Quantizer, codes: Tensor, reals: Tensor) -> Iterator[str]:
    book = quantizer.book
    got = book.decode(codes)
    beyond = (reals > book.levels[-1]) | (reals < book.levels[0])
    if reals.isnan().all():
        yield "only where the input is NaN"
    elif (beyond | reals.isnan()).all():
        yield "overflow does not saturate"
    else:
        inside = ~beyond & ~reals.isnan()
        got, reals = got[inside], reals[inside]
        above = torch.bucketize(reals, book.levels).clamp_min(1)
        low, high = book.levels[above - 1], book.levels[above]
        if (reals == (low + high) / 2).all():
            yield "only ties"
        elif (got == torch.where(reals < 0, high, low)).all():
            yield "looks like truncation"
        elif ((got == low) | (got == high)).all():
            yield "off by one code: rounded twice, or the wrong way"
        elif (ratio := (got / reals)[reals.abs() > book.levels[-1] / 16]).numel() > 8 and ratio.std() < 0.1:
            yield f"looks like a wrong scale: codes are {ratio.median():.2f} times what they should be"
