"""Run as a script, away from the interpreter: takes the default cases of `targets` through Triton's front end only.

Prints, as JSON, which statements of which Triton functions were compiled, and what the launchers chose.
"""

import ast
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import triton
from triton.compiler import ASTSource
from triton.compiler.code_generator import CodeGenerator

from kvbench.core.chips import TARGETS
from kvbench.kernels._kv import tiling as kv_tiling
from kvbench.registry import built_in_ops
from kvbench.targets.command import Request, plan_for
from kvbench.targets.compiling import call_launcher, pretend_to_be
from kvbench.triton_compat.stand_in import StandIn

visited, one_wave, convert = set(), set(), {}
driver = StandIn(list(TARGETS.values()), lambda _: None, lambda *_: None)
stock_visit, stock_make_ir, stock_compile = CodeGenerator.visit, ASTSource.make_ir, triton.JITFunction._do_compile
stock_tiling = kv_tiling.choose_tiling


class FarEnough(Exception):
    pass


def visit(generator, node):
    if isinstance(node, ast.stmt) and hasattr(node, "lineno"):  # Triton makes up some statements
        function = generator.jit_fn.fn
        visited.add((Path(function.__code__.co_filename).name, function.__name__, ast.unparse(node)))
    return stock_visit(generator, node)


def make_ir(source, *arguments):
    module = stock_make_ir(source, *arguments)
    if source.name == "_kv_convert":
        convert[driver.target.name] = next(line for line in str(module).splitlines() if "tt.func public" in line)
    raise FarEnough


def compile_front(*arguments):
    with suppress(FarEnough):
        stock_compile(*arguments)


def choose_tiling(work, chip):
    tiling = stock_tiling(work, chip)
    small, large = (stock_tiling(work, replace(chip, multiprocessors=count)) for count in (10**9, 0))
    if small != large:
        one_wave.add((driver.target.name, tiling == small))
    return tiling


CodeGenerator.visit, ASTSource.make_ir, triton.JITFunction._do_compile = visit, make_ir, compile_front
kv_tiling.choose_tiling = choose_tiling
driver.become(TARGETS["sm_90"])
driver.install()
# gfx942 has none of sm_90's features, and only these ops have code for doing without.
plain = ["paged_attention", "moe_permute", *(op for op in built_in_ops() if op.startswith("kv_"))]
for target, ops in (TARGETS["sm_90"], None), (TARGETS["gfx942"], plain):
    driver.become(target)
    pretend_to_be(target)
    for job in plan_for(Request(ops=ops), target).jobs:
        call_launcher(job.case, "triton")
print(json.dumps({"visited": sorted(visited), "one_wave": sorted(one_wave), "convert": convert}))
