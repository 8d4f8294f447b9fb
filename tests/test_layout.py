"""An op is one folder: nothing else in the package knows of it, and a new one edits no file."""

import ast
import re
import shutil
import subprocess
import sys

import pytest
from helpers import OPS, ROOT, environment, read_rows

from kvbench.core.axes import EVERY_OPS_AXES

PACKAGE = ROOT / "kvbench"
HARNESS = [
    path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in ("ops", "engines", "kernels")
]
AXES = {name for op in OPS.values() for name in op.defaults} - set(EVERY_OPS_AXES)
# By the start of a module's path: words that have a meaning of their own there, and are also some op's axis.
OTHER_MEANINGS = {
    "accuracy/command": {"context", "tokens"},  # of the measured text
    "accuracy/formats": {"group"},  # a rule for scales
    "accuracy/tables": {"model"},  # the one that was measured
    "core/axes": {"shape"},  # a random stream
    "core/call": {"position"},  # a fault's
    "core/facts": {"layout", "values"},  # aspects of any tensor
    "core/formats": {"scale", "group"},  # a stored part, and a rule for scales
    "core/likeness": {"dtype"},
    "core/model_config": {"head_dim"},  # Hugging Face's key
    "core/model_layers": {"head_dim", "layers"},  # Hugging Face's keys
    "core/mutants": {"strides", "padding", "sizes", "values", "quant", "empty"},  # kinds of fault
    "core/op_rules": {"shape"},
    "core/quant": {"group"},
    "replay/saving": {"dtype", "shape", "strides"},
    "report/": {"method"},  # a timer with its cache state
    "report/catalogue": {"dtype", "shape"},  # headings: those of any tensor
    "report/causes": {"far", "layout"},  # words for a kind of hazard, sought in any op's axes and values
    "report/step_listing": {"layers"},  # a heading: how many of a model's make a call
    "run/global_state": {"dtype"},  # torch's default
    "selftest/conditions": {"layout", "values"},
    "sweep/cases": {"values"},
}


def texts_in(tree):
    """All strings but the docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def ops_named(source):
    tree = ast.parse(source)
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    words = {word for text in (*texts_in(tree), *imports) for word in re.findall(r"\w+", text)}
    families = {name for line in imports for name in re.findall(r"kvbench\.ops(?:\.| import )(\w+)", line)}
    return words & set(OPS) | families


def axes_named(source):
    """As a key, or as an attribute of a case's axes."""
    tree = ast.parse(source)
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    attributes = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node not in called and re.search(r"\baxes$", ast.unparse(node.value))
    }
    return {*texts_in(tree), *attributes} & AXES


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("if op.name == 'kv_write': ...", {"kv_write"}),
        ("from kvbench.ops._kv import axes", {"_kv"}),
        ("size = case.axes.tokens * row['heads']", {"tokens", "heads"}),
        ("'''As kv_write does with tokens.'''\nop.axes.values()", set()),
    ],
)
def test_the_search_finds_names_in_code_alone(source, names):
    assert ops_named(source) | axes_named(source) == names


def test_the_harness_names_no_op_and_no_axis():
    found = {}
    for path in HARNESS:
        module, source = path.relative_to(PACKAGE).with_suffix("").as_posix(), path.read_text()
        innocent = {word for start, words in OTHER_MEANINGS.items() if module.startswith(start) for word in words}
        if names := ops_named(source) | (axes_named(source) - innocent):
            found[module] = names
    assert len(HARNESS) > 100 and found == {}


NEW_FILES = {
    "kvbench/ops/double/__init__.py": '''
from kvbench import Axes, Op, axis, tensor

class Double(Op):
    """twice x"""

    name = "double"

    class Case(Axes):
        rows: int = axis(4, "rows", probes=[0, 9])

    def arguments(self, case):
        return {"x": tensor("fp32", row=case.rows, dim=8), "out": tensor("fp32", role="output", row=case.rows, dim=8)}

    def reference(self, x):
        return {"out": 2 * x}
''',
    "kernels/double.py": """
import triton
import triton.language as tl

@triton.jit
def _double(x, out, x_stride, out_stride):
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, 8)
    tl.store(out + row * out_stride + column, 2 * tl.load(x + row * x_stride + column))

def double(x, out):
    _double[(len(x),)](x, out, x.stride(0), out.stride(0))
""",
    "configs/double.yaml": "sweeps: [{op: double, matrix: {rows: 23}}]",
}


def test_a_new_built_in_op_is_a_folder_a_kernel_and_a_config(tmp_path):
    for folder in "kvbench", "kernels", "configs":
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for name, text in NEW_FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def printed(line):
        command = [sys.executable, "-m", "kvbench", *line.split()]
        done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert re.search(r"double +twice x", printed("ops"))
    printed("verify --op double --impl triton --impl torch --device cpu --workers 1 --out r.csv")
    passed = {(row["impl"], row["rows"]) for row in read_rows(tmp_path / "r.csv") if row["status"] == "pass"}
    assert passed >= {(impl, rows) for impl in ("triton", "torch") for rows in ("9", "23")}
