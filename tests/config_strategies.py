"""Random configs and cases, drawn from the axes' own models, so that a new axis is covered as it is added."""

from contextlib import suppress
from functools import cache

from helpers import OPS
from hypothesis import strategies as st

from kvbench.core.errors import Skipped, UsageError
from kvbench.ops.encoder.shape import SEEDED
from kvbench.run.case_run import lay_out
from kvbench.sweep.cases import make_case
from kvbench.sweep.schema import model_of
from kvbench.sweep.spelling import CANONICAL, LIBRARIES

TINY_MODELS = [name for name in SEEDED if name.endswith("tiny")]
ODD_TEXT = [
    *("", "~", "null", "no", "yes", "-1", "0", "017", "0x10", "0o7", "1:30", "1e-3", "1e99", "1e999", "1.5", "4_096"),
    *(".inf", ".nan", "nan", "2000000000", "9" * 5000, "2026-01-01", "\u0663", "\u00b2", "[]", "{}", "[[1]]", "{a: b}"),
    *('"\\0"', '"\\e[2J"', "'a", "*gone", "&a", "&a [*a]", "!!binary aGk=", "!x y", "<<", "? ", "- ", "|", "%", "@"),
    *("seeded:", "./gone", "gone.py:f", "a:b", "x" * 300, "1 2 3"),
]


@cache
def axis_models(op):
    return {name: model_of(axis) | {"description": axis.description} for name, axis in OPS[op].axes.items()}


def any_case(text):
    return st.sampled_from([text, text, text.upper(), text.title()])


def _spelled(model):
    if "anyOf" in model:
        return st.one_of([_spelled(part) for part in model["anyOf"]])
    if "enum" in model:
        words = [*model["enum"], *(word for word, name in CANONICAL.items() if name in model["enum"] and word)]
        words += [word.replace("_", "-") for word in words] + [LIBRARIES[0] + word for word in words]
        return st.sampled_from(words).flatmap(any_case)
    if model["type"] == "integer":
        forms = st.sampled_from(["{}", "{}", "0{}", "+{}", "{}.0", "{}e0", "{:#x}", "0_{}"])
        return st.builds(str.format, forms, st.sampled_from([1, 2, 4, 8]))
    words = {
        "number": ["1", "0.5", ".5", "5.", "1e-3", "1.0E+2", "1_000"],
        "boolean": ["true", "false", "yes", "no", "on", "off", "y", "n", "1", "0"],
        "null": ["null", "none", "~"],
        "string": TINY_MODELS if model.get("default") in SEEDED else ["none", "null"],
    }
    return st.sampled_from(words[model["type"]]).flatmap(any_case)


@cache
def spelled_values(op, name):
    """One valid value of an axis, as YAML."""
    return st.builds(str.format, st.sampled_from(["{}", "{}", "'{}'", '"{}"']), _spelled(axis_models(op)[name]))


@st.composite
def configs(draw, mistakes=False):
    """Without `mistakes`, every key and value is one that kvbench reads, though they may not go together."""

    def maybe_odd(text):
        return draw(st.sampled_from(ODD_TEXT)) if mistakes and draw(st.integers(0, 14)) == 7 else text

    def key(name):
        return maybe_odd(draw(any_case(name)))

    def listed(make):
        items = [maybe_odd(make()) for _ in range(draw(st.integers(1, 3)))]
        return items[0] if len(items) == 1 and draw(st.booleans()) else f"[{', '.join(items)}]"

    def axes(op):
        names = draw(st.lists(st.sampled_from(list(axis_models(op))), max_size=3, unique=True))
        pairs = (f"{key(name)}: {listed(lambda name=name: draw(spelled_values(op, name)))}" for name in names)
        return "{" + ", ".join(pairs) + "}"

    lines = [f"{key('seed')}: {maybe_odd('7')}"] * draw(st.booleans()) + [f"{key('sweeps')}:"]
    for op in draw(st.lists(st.sampled_from(list(OPS)), min_size=1, max_size=2)):
        parts = {
            "impls": lambda: listed(lambda: draw(any_case("torch"))),
            "cache": lambda: draw(any_case("warm")),
            "matrix": lambda op=op: axes(op),
            "include": lambda op=op: listed(lambda: axes(op)),
            "exclude": lambda op=op: listed(lambda: axes(op)),
        }
        lines.append(f"  - {key('op')}: {maybe_odd(draw(any_case(op)))}")
        lines += [f"    {key(name)}: {maybe_odd(make())}" for name, make in parts.items() if draw(st.booleans())]
    return "\n".join(lines) + "\n"


@st.composite
def mangled(draw, texts):
    """Bytes, after a few slips of an editor, a merge or a transfer."""
    data = draw(texts).encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-8", "utf-16"])))
    scraps = st.binary(max_size=3) | st.sampled_from([*ODD_TEXT, *"\t\n\r:,#[]{}", "\n---\n", "<<: "]).map(str.encode)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 1, 8, 80, len(data)]))
        data = data[:start] + draw(scraps | st.just(data[start:end] * 2)) + data[end:]
    return data


_SMALL = {
    "integer": [0, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33],
    "number": [0.02, 0.25, 1.0, 3.0, 1e-3, 100.0],
    "boolean": [False, True],
    "null": [None],
}
_HEAD_SIZES = [1, 2, 6, 8, 16, 32, 46, 48, 80, 128]
_FEW = [0, 1, 2, 3, 4, 5]
# Sizes that multiply the work, or that few small numbers suit. GPU-only checks and several ranks have their own tests.
_CHOICES = {
    **dict.fromkeys(["head_dim", "v_head_dim"], _HEAD_SIZES),
    **dict.fromkeys(["heads", "seqs", "requests", "insts_q", "insts_kv", "top_groups", "local_stride_log2"], _FEW),
    **dict.fromkeys(["k_zero", "v_zero"], (0.0, 0.25, -0.4, 7.0)),
    **dict.fromkeys(["replays", "repeats", "early_signal", "tp", "pp", "sentences", "golden", "kv_lens"], ()),
    "experts": [1, 2, 8, 12, 32, 60, 64, 130],
    "rounding": ["nearest", "input_dtype"],  # the built-in kernels promise the others only for some scales
    "tail": ["exact", "longer", "shorter"],
    "model": TINY_MODELS,
}
_START = {"heads": 2, "head_dim": 32, "seq_len": 11, "tokens": 6, "experts": 24, "tile_q": 16, "tile_kv": 32}


def _small(model):
    if "anyOf" in model:
        return [value for part in model["anyOf"] for value in _small(part)]
    return model.get("enum") or _SMALL[model["type"]]


@st.composite
def small_cases(draw, op):
    """Axes change one by one, and a change that makes the case impossible is dropped."""
    models = axis_models(op)
    values = {name: value for name, value in _START.items() if name in models}
    choices = {name: _CHOICES[name] if name in _CHOICES else _small(model) for name, model in models.items()}
    random = draw(st.randoms(use_true_random=True))  # hypothesis' own draws leave most axes at their first choice
    seed = random.randrange(4)
    for name in random.choices([name for name in choices if choices[name]], k=random.randint(1, 2 * len(choices))):
        changed = values | {name: random.choice(choices[name])}
        with suppress(UsageError, Skipped):  # drawn lengths may leave too few rows for a far tensor
            lay_out(make_case(op, changed, seed))
            values = changed
    return make_case(op, values, seed)
