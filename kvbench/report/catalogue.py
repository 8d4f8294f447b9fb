"""What `kvbench ops` prints."""

from rich.table import Table

from kvbench.core.axes import EVERY_OPS_AXES, Axis
from kvbench.core.errors import UsageError
from kvbench.core.op_info import OpInfo, choices_of
from kvbench.core.tensors import operands_in
from kvbench.registry import op_named, op_names
from kvbench.report.terminal import console, table, text
from kvbench.sweep.bundled import bundled_names
from kvbench.sweep.cases import spelled
from kvbench.sweep.impl_names import built_in_impls


def list_ops() -> None:
    listing = table("Ops", ["op", "what it does"])
    for name in op_names():
        try:
            listing.add_row(text(name), text(op_named(name).summary))
        except UsageError as error:  # one broken package must not hide the others
            listing.add_row(text(name), text(error, "red"))
    lines = f"Impls: {', '.join(built_in_impls())}", f"Bundled configs: {', '.join(bundled_names())}"
    advice = "`kvbench ops OP` shows an op's arguments and axes; `--starter FILE.py` starts a kernel for it."
    console().print(listing, "", *map(text, lines), advice, sep="\n")


def _meaning(axis: Axis) -> str:
    if choices := choices_of(axis):
        return f"{axis.description}: {', '.join(map(spelled, choices))}"
    if axis.annotation is not bool and (probes := (axis.probes or ())[1:]):
        return f"{axis.description}; suites also try {', '.join(map(spelled, probes))}"
    return axis.description


def _tensors(op: OpInfo) -> Table:
    listing = table("Tensors of the default case", ["argument", "role", "dtype", "shape"])
    for name, operand in operands_in(op.arguments(op.valid_axes({}))).items():
        sizes = ", ".join(f"{axis} {size}" for axis, size in zip(operand.axes, operand.shape, strict=True))
        listing.add_row(*map(text, (name, operand.role, operand.dtype, f"[{sizes}]")))
    return listing


def _axes(op: OpInfo) -> Table:
    listing = table("Axes", ["axis", "default", "meaning"])
    for name in sorted(op.axes, key=lambda name: name in EVERY_OPS_AXES):
        listing.add_row(*map(text, (name, spelled(op.axes[name].default), _meaning(op.axes[name]))))
    return listing


def describe_op(op: OpInfo) -> None:
    out = console()
    for part in (text(f"{op.name}: {op.summary}", "bold"), "", text(op.signature), "", _tensors(op), "", _axes(op)):
        out.print(part)
