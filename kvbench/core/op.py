"""The class that declares an op. Loads without torch."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from kvbench.core.declare import Unsupported
from kvbench.core.errors import Skipped
from kvbench.core.faults import Fault
from kvbench.core.resources import usable_memory
from kvbench.core.tensors import Operand, dtype_name, operands_in

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given
    from kvbench.core.model_config import ModelAxes, ModelConfig
    from kvbench.core.model_layers import Layer, StepShare
    from kvbench.core.random import Random

Ceiling = Literal["copy", "fill", "read", "matmul"]
CEILINGS = get_args(Ceiling)
# What a reference spends on each token, slot or table entry, whatever the size of a row: a dozen int64 indices.
INDEX_BYTES = 96
# Every op's, by name, so that `kvbench.departs` can refuse a misspelt one.
DEPARTURES: dict[str, str] = {}


@dataclass(frozen=True)
class Round:
    """One filling of a case's tensors. Rounds differ in data, indices and poison, never in shapes or addresses."""

    number: int
    random: "Random"
    departures: frozenset[str]


@dataclass(frozen=True)
class Cost:
    bytes: int  # the least traffic, reads and writes together
    flops: int = 0
    dtype: str = "bf16"  # of those FLOPs
    reference_bytes: int = 0  # what the check needs, beyond copies of the tensors
    too_much_for_a_cpu: bool = False
    processes: int = 1  # a case that takes several is neither timed nor compiled for other chips

    def __post_init__(self) -> None:
        dtype_name(self.dtype)
        for name in "bytes", "flops", "reference_bytes":
            if not (isinstance(amount := getattr(self, name), Real) and float(amount) >= 0):
                raise ValueError(f"a cost's {name} must be a number, 0 or more, not {amount!r}")


def demand_memory(needs: int) -> int:
    """Call before drawing a table: skips a case that this machine cannot hold. Returns `needs`."""
    if needs > usable_memory():
        amount = f"{needs / 2**30:,.1f}" if needs < 2**60 else f"{needs / 2**30:.1e}"
        raise Skipped(f"needs {amount} GiB of memory or more")
    return needs


class Op:
    """Subclass this with a `name`, a `Case`, `arguments` and a `reference`. The docstring's first line is its summary.

    `reference(self, ...)` gets the arguments that it names, floats as float64. It returns each output by name, as a
    tensor or as `(value, bound)`. All other members are optional; `docs/adding-an-op.md` explains them.
    """

    name: ClassVar[str]
    Case: ClassVar[Any]
    reference: Callable[..., Mapping[str, Any]]

    features: ClassVar[Mapping[str, Any]] = {}  # the arguments after the `*`, with their defaults
    opt_in: ClassVar[Sequence[str]] = ()  # features that `**kwargs` does not take: they are newer than such kernels
    parameters: ClassVar[Sequence[str]] = ()  # the arguments before the `*`; by default those of `arguments`
    departures: ClassVar[Mapping[str, str]] = {}  # the ways in which a kernel may depart from the contract
    bell_shaped: ClassVar[bool] = True  # else the inputs reach `fill` as random bytes
    ceiling: ClassVar[Ceiling] = "copy"
    models: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # real models' axes, which suites cross with each hazard
    batches: ClassVar[Sequence[Mapping[str, Any]]] = ({},)  # the sizes at which they do so, the smallest first
    most_effort: ClassVar[float] = math.inf  # suites leave out the pairs of probes that would take more
    ordinary: ClassVar[Sequence[Mapping[str, Any]]] = ({},)  # the cases that a quick test of one's own would try
    position: ClassVar[int] = 1000  # in lists of ops
    step_position: ClassVar[int] = 1000  # among a layer's calls, if it has `from_layer`
    plots: ClassVar[int] = 0  # how many of its charts `kvbench headline --plot` draws
    tuned_axes: ClassVar[Sequence[str]] = ()  # an engine picks these, so `kvbench headline` takes each side's best

    def __init_subclass__(cls) -> None:
        if isinstance(cls.departures, Mapping):  # anything else is reported when the op is used
            DEPARTURES.update(cls.departures)

    def arguments(self, case: Any) -> dict[str, Any]:
        """Each argument by name: a `tensor(...)`, or a plain value."""
        raise NotImplementedError

    def fill(self, case: Any, tensors: Mapping[str, Any], round: Round) -> None:
        """Write the inputs in place, from `round.random` alone."""

    def check(self, call: "Call") -> Iterable[Fault]:
        """The faults in what a call left. It sees the arguments before and after, and nothing from `fill`."""
        from kvbench.core.reference import check_against_reference

        return check_against_reference(self, call)

    def measure(self, case: Any, call: "Call", round: Round) -> dict[str, float]:
        """Columns of the results file, such as `max_error`, for a call that passed."""
        from kvbench.core.reference import errors_against_reference

        return errors_against_reference(self, call) if type(self).check is Op.check else {}

    def contract(self, given: "Given") -> None:
        """Hold a user's own arguments to the contract, and raise ValueError, with the cause, if they break it.

        By default they must be like those of the op's cases: in rank, in dtype, and in the sizes that agree.
        """
        from kvbench.core.likeness import hold_to_cases

        hold_to_cases(given)

    def cost(self, case: Any) -> Cost:
        """By default, each tensor is read or written once, and an `inout` both."""
        operands = operands_in(self.arguments(case)).values()
        traffic = sum(operand.bytes * (2 if operand.role == "inout" else 1) for operand in operands)
        # A plain reference holds a few float64 copies of each tensor.
        return Cost(traffic, reference_bytes=sum(operand.bytes // operand.itemsize for operand in operands) * 24)

    def outline(self, case: Any) -> dict[str, Operand]:
        """The main tensors, at roughly their sizes. Suites ask this often, so replace it if `arguments` is slow."""
        return operands_in(self.arguments(case))

    def effort(self, case: Any) -> float:
        """How long the case takes to check, counted in tensor elements. Suites prefer cheap cases."""
        return sum(math.prod(operand.shape) for operand in self.outline(case).values())

    def from_model(self, model: "ModelConfig") -> "dict[str, Any] | ModelAxes":
        """Its axes for a Hugging Face config. Raises `Unsupported` if the model has nothing for this op."""
        raise Unsupported("that op takes nothing from a model's config")

    def from_layer(self, layer: "Layer") -> "StepShare | str | None":
        """Its call in one layer of a decoding step, or None if the layer makes none.

        Text says what the layer does in its place. Raises `Unsupported` if the layer makes a call that no case is like.
        """
        return None
