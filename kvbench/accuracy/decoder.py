"""Runs a transformers decoder with its cache's rows changed on their way to attention.

The model's own code does all else, so its positions, windows, sinks and soft caps hold without being known here.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.pytorch_utils import Conv1D

from kvbench.core.errors import UsageError

# Given a layer's number and its K and V, each [tokens, heads, size], what attention reads in their place. A layer
# that caches one row for both, as MLA does, has only K.
Change = Callable[[int, list[Tensor]], list[Tensor]]


def unchanged(layer: int, sides: list[Tensor]) -> list[Tensor]:
    return sides


class Attended(NamedTuple):
    """One call of a layer's attention."""

    layer: int
    sides: list[Tensor]  # K and V as attention read them
    output: Tensor  # of all heads, before the output projection


class _Cache(DynamicCache):  # type: ignore[misc]
    """Keeps no keys, so that a layer can be called again on the same tokens."""

    def __init__(self, config: Any, change: Change) -> None:
        super().__init__(config=config)
        self.change = change
        self.latent_size = getattr(config.get_text_config(), "kv_lora_rank", None)

    def update(self, key: Tensor, value: Tensor, layer_idx: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if key.ndim != 4 or key.shape[:3] != value.shape[:3]:
            raise UsageError("its cache does not hold a row of K and of V for each token and head")
        k_rows, v_rows = key[0].transpose(0, 1), value[0].transpose(0, 1)
        if self.latent_size:
            if k_rows.shape[1:] != (1, self.latent_size):
                raise UsageError("this transformers caches its K and V expanded, where engines cache MLA's latent")
            # transformers passes the latent as K and the rotary part as V. Engines keep the two in one row.
            [joined] = self.change(layer_idx, [torch.cat([k_rows, v_rows], -1)])
            k_rows, v_rows = joined[..., : self.latent_size], joined[..., self.latent_size :]
        else:
            k_rows, v_rows = self.change(layer_idx, [k_rows, v_rows])
        return k_rows.transpose(0, 1)[None], v_rows.transpose(0, 1)[None]

    def update_compressed_states(self, *_: Any, **__: Any) -> Tensor:
        raise UsageError("it also caches compressed or indexer keys, for which kvbench has no format")


class _Reached(Exception):
    """Ends a layer's extra call at its output projection, with that projection's input."""


@contextmanager
def _before(modules: Sequence[nn.Module], hook: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        yield


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        # transformers is renaming this argument.
        self._cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def _run(self, piece: Sequence[int], cache: Any) -> Tensor:
        ids = torch.tensor([piece], device=self._model.device)
        with torch.no_grad():
            return self._model(input_ids=ids, use_cache=True, **{self._cache_name: cache}).logits[0]

    def logits(self, piece: Sequence[int], change: Change) -> Tensor:
        return self._run(piece, _Cache(self._model.config, change))

    def _projections(self, piece: Sequence[int]) -> dict[nn.Module, nn.Module]:
        """Each attention module, which is one that writes the cache, with the last linear layer that it then calls."""
        running: list[nn.Module] = []
        found: dict[nn.Module, nn.Module] = {}

        def enter(module: nn.Module, *_: Any) -> None:
            if isinstance(module, nn.Linear | Conv1D) and running[-1] in found:
                found[running[-1]] = module
            running.append(module)

        def leave(*_: Any) -> None:
            running.pop()

        def note(layer: int, sides: list[Tensor]) -> list[Tensor]:
            found[running[-1]] = running[-1]
            return sides

        with _before(list(self._model.modules()), enter), ExitStack() as hooks:
            for module in self._model.modules():
                hooks.enter_context(module.register_forward_hook(leave))
            self.logits(piece, note)
        if not found:
            raise UsageError("it keeps no keys and values in transformers' cache")
        if any(projection is attention for attention, projection in found.items()):
            raise UsageError("its attention has no plain output projection, before which the error is taken")
        return found

    def each_layer(
        self, piece: Sequence[int], changes: Mapping[str, Change], see: Callable[[str, Attended, Attended], None]
    ) -> Tensor:
        """Runs the model unchanged, and calls each layer's attention again for each change, on the same input.

        `see` gets the change's name, the unchanged call and the changed one. Returns the logits.
        """
        projections, cache = self._projections(piece[:2]), _Cache(self._model.config, unchanged)

        def stop(_: nn.Module, inputs: tuple[Tensor, ...], __: Any) -> None:
            raise _Reached(inputs[0])

        def attend(module: nn.Module, change: Change, args: Any, kwargs: Any) -> Attended:
            read = []

            def noting(layer: int, sides: list[Tensor]) -> list[Tensor]:
                read.append((layer, change(layer, sides)))
                return read[-1][1]

            cache.change = noting
            try:
                with _before([projections[module]], stop):
                    module.forward(*args, **kwargs)
            except _Reached as reached:
                if len(read) == 1:
                    return Attended(*read[0], reached.args[0])
            finally:
                cache.change = unchanged
            raise UsageError("its attention does not write the cache once in each call")

        def try_changes(module: nn.Module, args: Any, kwargs: Any) -> None:
            exact = attend(module, unchanged, args, kwargs)
            for name, change in changes.items():
                see(name, exact, attend(module, change, args, kwargs))

        with _before(list(projections), try_changes):
            return self._run(piece, cache)

    def check(self, piece: Sequence[int]) -> None:
        """Refuses a model on which the figures would be wrong, by trying it on a few tokens."""
        usual = self._run(piece, None).float()
        if not usual.isfinite().all():
            raise UsageError("its logits are not finite; a wider --dtype may help")
        slack = 32 * max(torch.finfo(self._model.dtype).eps, 1e-5) * float(usual.std())

        def differs(logits: Tensor) -> bool:
            return not float((logits - usual[: len(logits)]).square().mean().sqrt()) <= slack

        repeats = []

        def see(_: str, first: Attended, second: Attended) -> None:
            repeats.append(torch.allclose(first.output, second.output, rtol=1e-2, atol=1e-5))

        if differs(self.each_layer(piece, {"again": unchanged}, see)) or not all(repeats):
            raise UsageError("its attention keeps other state than K and V, or reads them past the cache")
        half = len(piece) // 2
        other_ending = [*piece[:half], *piece[: len(piece) - half]]
        if differs(self._run(other_ending, None)[:half]):
            raise UsageError("its tokens attend to later ones, so it is no decoder")
