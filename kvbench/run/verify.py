"""The checks that make a `pass`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

import torch

from kvbench.core.declare import Unsupported
from kvbench.core.errors import Misbehaved, Skipped, UsageError
from kvbench.core.faults import Occasion, Wrong
from kvbench.core.memory import Arena
from kvbench.run.bound import Bound
from kvbench.run.case_run import CaseRun
from kvbench.run.fake_gpu import asks_for_a_gpu, needs_a_real_gpu
from kvbench.run.implementation import Implementation
from kvbench.timing.timers import NotCapturable, capture
from kvbench.triton_compat import each_config, interpreted_launches, is_interpreting


def check_repeats(run: CaseRun, impl: Implementation, arena: Arena, call: Bound) -> None:
    for number in range(run.axes.repeats):
        run.check(0, impl, arena, [call], call.run, Occasion.repeat, number + 1)


def _check_replays(run: CaseRun, impl: Implementation, arena: Arena, call: Bound) -> None:
    try:
        with call.setting():
            graph = capture([call.run])
    except NotCapturable as error:
        raise Unsupported(f"cannot be captured in a CUDA graph: {error}") from error
    for number in range(run.axes.replays):
        run.check(2 + number, impl, arena, [call], graph.replay, Occasion.replay, number + 1)


def _check_early_signal(run: CaseRun, impl: Implementation, arena: Arena, call: Bound) -> None:
    from kvbench.run.early_signal import after_slow_producer  # its kernel cannot be interpreted

    # A far tensor is not one piece of memory, and no kernel makes the host's. So those inputs arrive on time.
    stale = {
        name: arena.watched(name).clone()
        for name, operands in run.layout.by_region.items()
        if run.layout.regions[name].windows == 1
        and all(operand.role != "output" and not operand.host for operand in operands.values())
    }
    run.check(2, impl, arena, [call], partial(after_slow_producer, arena, call.run, stale), Occasion.early_signal)


def check_device(run: CaseRun) -> None:
    if run.device.type != "cuda" and (run.axes.replays or run.axes.repeats or run.axes.early_signal):
        raise Skipped("graph replay, races and dependent launch need a GPU")
    if run.device.type != "cuda" and run.layout.host_regions:
        raise Skipped("pinned host memory needs a GPU")
    run.check_room()


def _check_calls(run: CaseRun, arena: Arena, impl: Implementation) -> None:
    [call] = run.bind(impl, arena)
    with closing(call):
        run.check(0, impl, arena, [call], call.run)
        run.check(1, impl, arena, [call], call.run, Occasion.second_call)
        check_repeats(run, impl, arena, call)
        if run.axes.early_signal:
            _check_early_signal(run, impl, arena, call)
        if run.axes.replays:
            _check_replays(run, impl, arena, call)


def with_a_gpu_if_it_asks(attempt: Callable[[Implementation], object], impl: Implementation, on_gpu: bool) -> bool:
    """On a CPU, an attempt that stops for want of a GPU is made again with a fake one. Returns whether it was."""
    try:
        attempt(impl)
        return False
    except (Wrong, Misbehaved, Unsupported, Skipped, UsageError):
        raise
    except Exception as error:
        if on_gpu or not (asks_for_a_gpu(error) or needs_a_real_gpu(error)):
            raise
    try:
        attempt(replace(impl, on_a_fake_gpu=True))
        return True
    except Exception as error:
        if needs_a_real_gpu(error) and not isinstance(error, Wrong | UsageError):
            raise Skipped(f"needs a GPU: {str(error).splitlines()[0][:100]}") from error
        raise


def _eagerly_if_interpreted(attempt: Callable[[Implementation], object], impl: Implementation) -> None:
    """`torch.compile` cannot trace Triton's interpreter, so a function that launches it is judged uncompiled."""
    try:
        attempt(impl)
    except Exception as error:
        if not type(error).__module__.startswith("torch._dynamo") or not is_interpreting():
            raise
        launches = interpreted_launches()
        try:
            with torch.compiler.set_stance("force_eager"):
                attempt(impl)
        finally:
            if interpreted_launches() == launches:  # then the interpreter was not to blame
                raise error


def verify(
    run: CaseRun,
    impl: Implementation,
    arena: Arena,
    calls: Callable[..., None] = _check_calls,
    announce: Callable[[str], object] = lambda config: None,
) -> bool:
    """Raises unless `impl` is right on the case, with each config of its autotuner. Returns whether a GPU was faked."""

    def attempt(impl: Implementation) -> None:
        each_config(partial(calls, run, arena, impl), announce)

    return with_a_gpu_if_it_asks(partial(_eagerly_if_interpreted, attempt), impl, run.device.type == "cuda")
