"""`step`: the cases that make up a model's decoding step, and the columns that say what each counts for."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from kvbench.core.declare import Unsupported
from kvbench.core.errors import UsageError
from kvbench.core.model_config import ModelConfig
from kvbench.core.model_layers import LAYERS, Layer, StepShare, layers_of
from kvbench.core.op import Op
from kvbench.core.op_info import OpInfo
from kvbench.registry import built_in_ops
from kvbench.sweep import limits
from kvbench.sweep.cases import Case, Job, make_case, spelled
from kvbench.sweep.config import checked_op
from kvbench.sweep.matrix import Values
from kvbench.sweep.model import checked_axes, read_model
from kvbench.sweep.model_classes import is_an_encoder
from kvbench.sweep.plan import Plan, settings_in
from kvbench.sweep.step_flags import OWN_SIZES, impls_by_op, variants_of

# Between the entries of a cell that holds several.
SEPARATOR = " | "
_Cases = dict[Case, list[tuple[StepShare, int]]]  # of one step: the calls that each stands for, and their layers


@dataclass
class _Calls:
    """What the ops say of the model's layers."""

    shares: list[tuple[OpInfo, StepShare, int]] = field(default_factory=list)  # with the layers that have each
    remarks: list[str] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)  # by op: why some of its calls are not timed


def _step_ops(wanted: Sequence[OpInfo]) -> list[OpInfo]:
    """All that can have a share of a step, in the order in which a layer calls them."""
    ops = dict.fromkeys((*built_in_ops().values(), *wanted))
    every = [op for op in ops if type(op.definition).from_layer is not Op.from_layer]
    every.sort(key=lambda op: op.definition.step_position)
    for op in wanted:
        if op not in every:
            raise UsageError(f"--op {op.key} is no part of a step, which has {', '.join(op.name for op in every)}")
    return every


def _ask(op: OpInfo, layers: Sequence[Layer], calls: _Calls) -> None:
    shares, remarks, gaps = [], Counter[str](), Counter[str]()
    for layer in layers:
        try:
            share = op.from_layer(layer)
        except Unsupported as error:
            gaps[str(error)] += 1
            continue
        if isinstance(share, StepShare):
            shares.append(share)
        if remark := share.remark if isinstance(share, StepShare) else share:
            remarks[remark] += 1
    calls.shares += [(op, one, shares.count(one)) for place, one in enumerate(shares) if shares.index(one) == place]
    calls.remarks += [f"In {count} of {len(layers)} layers, {remark}." for remark, count in remarks.items()]
    if gaps:
        causes = "; and ".join(f"{count} layers, as {cause}" for cause, count in gaps.items())
        calls.gaps[op.name] = f"{op.name} in {causes}"


def _is_called(op: OpInfo, layers: Sequence[Layer]) -> bool:
    try:
        return any(isinstance(op.from_layer(layer), StepShare) for layer in layers)
    except (Unsupported, UsageError):
        return True


def _calls_in(model: ModelConfig, every: Sequence[OpInfo], wanted: Sequence[OpInfo]) -> _Calls:
    if is_an_encoder(model):
        raise model.refusal(f"its model_type, {model.family}, has no decoding step without is_decoder")
    calls, layers = _Calls(), layers_of(model)
    for op in every:
        if op in (wanted or every):
            _ask(op, layers, calls)
        elif _is_called(op, layers):
            calls.gaps[op.name] = f"{op.name}, which --op leaves out"
    called = {op for op, *_ in calls.shares}
    for op in wanted:
        if op not in called:
            cause = f"cannot time {calls.gaps[op.name]}" if op.name in calls.gaps else f"has no call of {op.name}"
            raise UsageError(f"--model {model.name}: its step {cause}")
    if not called:
        cause = next(iter(calls.gaps.values()), "")
        cause = f"cannot time {cause}" if cause else "has no attention and no experts; see its layer_types"
        raise UsageError(f"--model {model.name}: its step {cause}")
    if model.stated is not None and not any(name in model.stated for name in LAYERS):
        calls.remarks.append(f"The config states no num_hidden_layers, and its class gives {len(layers)} layers.")
    return calls


def _cases(
    model: ModelConfig, calls: _Calls, batch: int, context: int, settings: dict[str, Values], seed: int
) -> _Cases:
    """Calls that differ only where `--set` has the last word become one case."""
    cases = defaultdict(list)
    for op, share, count in calls.shares:
        sizes = {share.batch_axis: batch} | ({share.context_axis: context} if share.context_axis else {})
        if name := next((name for name in sizes if name in settings[op.name]), ""):
            raise UsageError(f"--set {name}: {OWN_SIZES}")
        own = {name: value for name, value in share.axes.items() if name not in settings[op.name]}
        values = checked_axes(op, own | sizes, model) | settings[op.name]
        try:
            cases[make_case(op, values, seed)].append((share, count))
        except UsageError as error:
            raise UsageError(f"--model {model.name}, for {op.name}: {error}") from None
    return cases


def _cache_columns(cases: _Cases, context: int) -> dict[str, int]:
    uses = [(share.cache(case.axes), count) for case in cases for share, count in cases[case] if share.cache]
    kept = sum(count * use.token_bytes * min(use.most_tokens or context, context) for use, count in uses)
    return {
        "step_kv_bytes": sum(count * use.token_bytes for use, count in uses),
        "step_kv_kept_bytes": math.ceil(kept / context),
    }


def _lines(cases: _Cases) -> Iterator[str]:
    """Each case's name in the table: its op and label, and where those do not tell it apart, the axes that do."""
    labels = {case: "+".join(dict.fromkeys(share.label for share, _ in shares)) for case, shares in cases.items()}
    for case in cases:
        alike = [other.by_axis for other in cases if other.op is case.op and labels[other] == labels[case]]
        own = [(name, value) for name, value in case.by_axis.items() if any(axes[name] != value for axes in alike)]
        words = " ".join([labels[case], *(f"{name}={spelled(value)}" for name, value in own)]).strip()
        yield f"{case.op.name}, {words}" if words else case.op.name


def _own_columns(cases: _Cases, calls: _Calls, context: int) -> Iterator[tuple[Case, dict[str, Any]]]:
    lines = list(_lines(cases))
    for (case, shares), line in zip(cases.items(), lines, strict=True):
        columns = {"step_line": line, "step_lines": SEPARATOR.join(lines), "step_layers": sum(n for _, n in shares)}
        # Where some of the op's calls are not timed, the cache would lack their layers.
        knows_the_cache = any(share.cache for share, _ in shares) and case.op.name not in calls.gaps
        yield case, columns | (_cache_columns(cases, context) if knows_the_cache else {})


def _model_columns(model: ModelConfig, calls: _Calls) -> dict[str, Any]:
    shares = [(op.name, sorted(share.axes.items()), count, bool(share.cache)) for op, share, count in calls.shares]
    digest = hashlib.sha256(repr((model.tp, shares, sorted(calls.gaps))).encode()).hexdigest()
    return {
        "step_model": model.name,
        "step_tp": model.tp,
        "step_shapes": f"shapes-{digest[:10]}",  # a path does not say which model it is
        "step_gaps": SEPARATOR.join(calls.gaps.values()),
        "step_remarks": SEPARATOR.join(calls.remarks),
    }


def make_step_plan(
    name: str,
    *,
    tp: int = 1,
    batches: Sequence[int],
    contexts: Sequence[int],
    ops: Sequence[str] = (),
    impls: Sequence[str] = (),
    assignments: Sequence[str] = (),
    seed: int = 0,
    cache: str = "cold",
    default_sizes: bool = False,
) -> Plan:
    """A step for each batch, context and combination of `--set` values. A case that steps share runs once."""
    wanted = list(dict.fromkeys(map(checked_op, ops)))
    every = _step_ops(wanted)
    settings = settings_in(assignments, wanted or every)
    if len(batches) * len(contexts) * math.prod(map(len, settings.values())) > limits.STEPS:
        raise UsageError(f"--batch, --context and --set make more steps than the limit of {limits.STEPS}")
    model, notes = read_model(name, tp, settings)
    calls = _calls_in(model, every, wanted)
    called = list(dict.fromkeys(op for op, *_ in calls.shares))
    impls_of, variants = impls_by_op(impls, called), variants_of(assignments, called)
    common, warmth = _model_columns(model, calls), [] if cache == "cold" else [f"cache={cache}"]
    columns: dict[Case, dict[str, Any]] = {}
    for (words, values), batch, context in product(variants, batches, contexts):
        title = " ".join([f"batch={batch}", f"context={context}", *words, *warmth])
        for case, own in _own_columns(_cases(model, calls, batch, context, values, seed), calls, context):
            steps = f"{columns[case]['steps']}{SEPARATOR}{title}" if case in columns else title
            columns[case] = common | own | {"steps": steps}
    jobs = [Job(case, impls_of[case.op.name], cache, generated=default_sizes) for case in columns]
    notes += [f"Not timed: {gap}." for gap in calls.gaps.values()]
    return Plan([job for job in jobs if job.impls], notes=notes, columns=columns)
