"""What `--batch`, `--context`, `--set` and `--impl` mean for the several ops of a step."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from kvbench.core.errors import UsageError
from kvbench.core.loading import split_target
from kvbench.core.op_info import LARGEST_WHOLE, OpInfo
from kvbench.engines import installed_engines
from kvbench.sweep.cases import spelled
from kvbench.sweep.document import comma_in_number
from kvbench.sweep.impl_names import impl_named, is_users_own
from kvbench.sweep.matrix import Values
from kvbench.sweep.plan import settings_in
from kvbench.sweep.spelling import Whole, axis_value

OWN_SIZES = "a step takes its sizes from --batch and --context"
_SIZE: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=1, le=LARGEST_WHOLE), Whole])


def sizes_in(flag: str, lists: Sequence[str]) -> list[int]:
    sizes = []
    for listed in lists:
        if cause := comma_in_number(listed):
            raise UsageError(f"{flag}: {cause}")
        for text in listed.split(","):
            try:
                sizes.append(_SIZE.validate_python(text.strip()))
            except ValidationError:
                raise UsageError(f"{flag} cannot be {text!r}; it takes whole numbers from 1 to below 2^31") from None
    return list(dict.fromkeys(sizes))


def _by_op(name: str, text: str, ops: Sequence[OpInfo]) -> dict[str, Any]:
    """A format goes to the ops that have it, so that a KV cache's does not trouble an op with formats of its own."""
    values, errors = {}, []
    for op in (op for op in ops if name in op.own_axes):
        kind = op.own_axes[name].kind
        if kind == "batch":
            raise UsageError(f"--set {name}: {OWN_SIZES}")
        try:
            values[op.name] = axis_value(op, name, text)
        except UsageError as error:
            errors.append(UsageError(f"--set, for {op.name}: {error}"))
            if kind != "format":
                raise errors[-1] from None
    if not values:
        raise errors[0]
    return values


def variants_of(assignments: Sequence[str], ops: Sequence[OpInfo]) -> list[tuple[list[str], dict[str, Values]]]:
    """Each combination of the `--set` values: in words, and as each op's axes."""
    choices = []
    for name, texts in settings_in(assignments, ops).items():
        read = (_by_op(name, text, ops) for text in texts)
        choices.append({f"{name}={spelled(next(iter(values.values())))}": (name, values) for values in read}.items())
    variants = []
    for chosen in product(*choices):
        axes = {op.name: {name: values[op.name] for _, (name, values) in chosen if op.name in values} for op in ops}
        variants.append(([words for words, _ in chosen], axes))
    return variants


def _serves(impl: str, op: OpInfo, ops: Sequence[OpInfo]) -> bool:
    if is_users_own(impl):
        return len(ops) == 1 or split_target(impl)[1].rpartition(".")[2] == op.name
    return impl != "triton" or op.has_kernel


def impls_by_op(impls: Sequence[str], ops: Sequence[OpInfo]) -> dict[str, tuple[str, ...]]:
    """With none named: our kernel if there is one, the baseline, and each installed engine that has the op."""
    chosen = list(dict.fromkeys(map(impl_named, impls)))
    found = {
        op.name: tuple(
            impl for impl in chosen or ("triton", "torch", *installed_engines(op.name)) if _serves(impl, op, ops)
        )
        for op in ops
    }
    names = ", ".join(op.name for op in ops)
    for impl in chosen:
        if not any(impl in own for own in found.values()):
            if is_users_own(impl):
                raise UsageError(f"--impl {impl}: name the function after its op, or give one --op, of {names}")
            raise UsageError(f"--impl {impl}: there is no built-in kernel for {names}")
    return found
