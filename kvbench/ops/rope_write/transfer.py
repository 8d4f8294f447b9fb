"""The tensors of rope_write: kv_write's, with Q, the positions and their table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kvbench.core.call import Call
from kvbench.core.faults import Fault
from kvbench.core.op import Round, demand_memory
from kvbench.core.random import Random
from kvbench.core.tensors import DTYPES, tensor
from kvbench.ops._kv.judge import judge_side
from kvbench.ops._kv.patterns import draw_rows
from kvbench.ops._kv.side import Move, Side
from kvbench.ops._kv.tensors import Operands, token_rows, with_odd_strides
from kvbench.ops.kv_write.transfer import Write
from kvbench.ops.rope_write import RopeAxes
from kvbench.ops.rope_write.judge import judge_keys, judge_queries

# The other patterns hold numbers that a rotation would overflow or spread, so only V has them.
_PATTERNS_OF_Q_AND_K = ("positive", "negative", "constant", "wide")
_BYTES_A_VALUE = 64  # in the reference


def _projection(case: RopeAxes, k_and_v: Operands) -> Operands:
    """Q, K and V. Those that are fused are slices of one row that holds all three."""
    rows, heads, dim = case.tokens + case.spare_rows, case.heads * case.group, case.head_dim
    style, far = "dense" if case.strides in ("k_fused", "v_fused") else case.strides, case.far == "rows"
    operands = token_rows({"q": dim}, case.dtype, style, rows, heads, role="inout", far=far) | k_and_v
    operands["key"] = operands["key"].placed(role="inout")
    start, width = 0, sum(operand.shape[1] * operand.shape[2] for operand in operands.values())
    for name, operand in operands.items():
        if operand.pool:
            operands[name] = operand.placed(strides=(width, operand.shape[2], 1), offset=start)
        start += operand.shape[1] * operand.shape[2]
    return {name: with_odd_strides(one) for name, one in operands.items()} if case.odd_strides else operands


class RopeAndWrite(Write):
    case: RopeAxes

    def __init__(self, case: RopeAxes) -> None:
        super().__init__(case)
        q_values = max(case.tokens, 1) * case.heads * (case.group + 1) * case.head_dim
        room = demand_memory(q_values * _BYTES_A_VALUE + 24 * case.context * case.rotated)
        table = tensor("fp32" if case.wide_table else case.dtype, position=case.context, dim=case.rotated)
        positions = tensor(case.position_dtype, token=case.tokens)
        weight = tensor("fp32" if case.wide_norm else case.dtype, dim=case.head_dim)
        del self.arguments["packed_keys"]
        self.arguments |= _projection(
            case, {name: self.arguments[name] for name in self.dims("key", "value", coded=False)}
        )
        self.arguments |= {f"{name}_norm": weight for name in "qk" if case.norm in (name, "both")}
        self.arguments |= {"positions": positions, "cos_sin": table, "interleaved": case.interleaved}
        self.arguments |= {"rope_start": case.rope_start, "eps": case.eps}
        changed = case.head_dim if case.norm in ("q", "both") else case.rotated  # of a head of Q
        q_bytes = 2 * case.live_tokens * case.heads * case.group * changed * DTYPES[case.dtype][1]
        traffic = q_bytes + positions.bytes + min(case.live_tokens, case.context) * case.rotated * table.itemsize
        self.cost = replace(
            self.cost, bytes=self.cost.bytes + traffic, reference_bytes=self.cost.reference_bytes + room
        )

    @staticmethod
    def route(arguments: Mapping[str, Any], departures: frozenset[str]) -> tuple[Move, Move]:
        return Write.route({**arguments, "packed_keys": False}, departures)

    def _draw_to_rotate(self, side: Side, heads: int, random: Random) -> Tensor:
        pattern = self.case.values if self.case.values in _PATTERNS_OF_Q_AND_K else "normal"
        rows = draw_rows(pattern, (side.tokens, heads, self.case.head_dim), torch.float32, None, side.given, random)
        return (rows / 2 if pattern == "wide" else rows).to(side.arguments["q"].dtype)

    def _draw_rows(self, side: Side, round: Round) -> Tensor:
        if side.name == "v":
            return super()._draw_rows(side, round)
        return self._draw_to_rotate(side, self.case.heads, round.random / "k")

    def fill(self, tensors: Mapping[str, Any], round: Round) -> None:
        """The table holds random numbers, since true sines near position 0 would hide a wrong pairing."""
        super().fill(tensors, round)
        case, random, device = self.case, round.random, tensors["q"].device
        side = self.sides({**self.arguments, **tensors}, round.departures, case.rounding)[0]
        tensors["q"].fill_(torch.nan)[side.move.origin] = self._draw_to_rotate(
            side, tensors["q"].shape[1], random / "q"
        )
        first = (random / "first").integers(case.context, ())
        run = (first + torch.arange(case.tokens)) % case.context
        positions = (random / "positions").integers(case.context, run.shape) if case.order == "scattered" else run
        positions[-1:] = (case.context - 1) * (1 - round.number % 2)
        tensors["positions"].copy_(positions)
        tensors["cos_sin"].copy_((random / "table").uniform(tensors["cos_sin"].shape, device) * 2 - 1)
        for name in tensors.keys() & {"q_norm", "k_norm"}:
            tensors[name].copy_(1 + (random / name).normal((case.head_dim,)) / 2)

    @classmethod
    def check(cls, call: Call) -> Iterator[Fault]:
        keys, *values = cls.sides(call.before, call.departures, "nearest")
        yield from judge_queries(call, keys.move.origin[0])
        yield from judge_keys(call, keys)
        yield from filter(None, (judge_side(call, side, None) for side in values))
        for name in "q", "key":  # a padding row's Q is free, and K is in every row
            call.take(name, slice(len(call.before["slots"])))
        if "reserved_slot_0" in call.departures:
            for name in set(call.outputs) - {"q", "key"}:
                call.take(name, (0, 0))

    def measure(self, call: Call, round: Round) -> dict[str, float]:
        return {"bytes_per_token": self._token_bytes}
