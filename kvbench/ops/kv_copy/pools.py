"""Where the pools of kv_copy lie in memory."""

from kvbench.core.tensors import tensor
from kvbench.ops._kv.tensors import Operands, caches
from kvbench.ops.kv_copy.axes import CopyAxes

_LAYER_GAP = 256


def _end(case: CopyAxes, end: str) -> Operands:
    layout = case.layout if end == "src" else case.dst_layout or case.layout
    dims = {f"{end}_{side}": dim for side, dim in zip("kv", case.dims, strict=False)}
    blocks, far = case.blocks(end), case.far == end
    # A far block is one piece of memory, with all its layers.
    by_block = far or layout == "cross_layer"
    shape, pools = (blocks, case.page(end), case.heads), {}
    of_a_layer = "nhd" if layout == "cross_layer" else layout
    for name, cache in caches(dims, case.dtype, of_a_layer, shape, role="input", far=far).items():
        page, *within = cache.strides
        outer = (page, case.layers * page) if by_block else (blocks * page + _LAYER_GAP * (layout == "padded"), page)
        pools[name] = cache.placed(
            axes=("layer", *cache.axes),
            shape=(case.layers, *cache.shape),
            strides=(*outer, *within),
            role="input" if end == "src" else "output",
            far_axis=1,
            host=case.on_host(end),
        )
    return pools


def pools_of(case: CopyAxes) -> Operands:
    sources = _end(case, "src")
    if case.ends != "one_pool":
        return sources | _end(case, "dst")
    sources = {name: pool.placed(pool=pool.pool or name) for name, pool in sources.items()}
    return sources | {name.replace("src", "dst"): pool.placed(role="inout") for name, pool in sources.items()}


def outline_of_pools(case: CopyAxes) -> Operands:
    """Their shapes, without the work of laying them out."""
    pools = {}
    for end in "src", "dst":
        sizes = {"layer": case.layers, "block": case.blocks(end), "row": case.page(end), "head": case.heads}
        for side, dim in zip("kv", case.dims, strict=False):
            pool = tensor(case.dtype, **sizes, dim=dim)
            pools[f"{end}_{side}"] = pool.placed(host=True) if case.on_host(end) else pool
    return pools
