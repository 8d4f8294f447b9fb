"""A step's table, from rows of known times."""

import io

import pytest
from rich.console import Console
from sheets import RESULTS, invoke

from kvbench.report.step_listing import for_a_terminal, listing_of, totals_by_device
from kvbench.report.step_table import step_tables

LAYERS = {"rope_write": 10, "paged_attention": 4}
RUN = {"device": "H100", "plan": "isolated-0", "timer": "isolated", "status": "pass", "ceiling_us": 1.0}
STEP = {"steps": "batch=1", "step_model": "m", "step_shapes": "shapes-0", "step_lines": " | ".join(LAYERS)}


def row(op, impl, median_us, **cells):
    own = {"op": op, "impl": impl, "median_us": median_us, "step_line": op, "step_layers": LAYERS[op]}
    return RUN | STEP | own | cells


def ours(**cells):
    return [row("rope_write", "triton", 2.0, **cells), row("paged_attention", "triton", 5.0, **cells)]


def listed(rows):
    [table] = step_tables(rows)
    return listing_of(table)


def test_only_an_implementation_with_every_op_has_a_total():
    listing = listed([row("rope_write", "vllm", 3.0), *ours()])
    assert listing.right == ["layers", "triton", "vllm", "ceiling"]
    assert listing.rows == [
        ["rope_write", "10", "20.00", "30.00", "10.00"],
        ["paged_attention", "4", "20.00", "no row", "4.00"],
        ["total", "", "40.00", "no total", "14.00"],
    ]


def test_the_best_engine_of_each_line_adds_up_where_no_engine_has_a_total():
    writes = [row("rope_write", impl, us) for impl, us in (("vllm", 3.0), ("sglang", 2.5), ("torch", 1.0))]
    attention = [row("paged_attention", "xqa", 4.0), row("paged_attention", "vllm_fa3", 1.0, status="fail")]
    listing = listed([*writes, *attention, *ours()])
    assert listing.right[1:4] == ["triton", "best engine", "ceiling"]
    assert [line[3] for line in listing.rows] == ["25.00", "16.00", "41.00"]
    assert [line[3] for line in listed([*writes, *ours()]).rows] == ["25.00", "none", "no total"]


@pytest.mark.parametrize(
    ("cells", "shown", "total"),
    [
        ({"status": "fail"}, "failed", "no total"),
        ({"status": "unsupported"}, "declined", "no total"),
        ({"median_us": 0.0}, "not timed", "no total"),
        ({"timer": "cupti"}, "20.00*", "40.00*"),
        ({"flags": "throttled"}, "20.00!", "40.00!"),
    ],
)
def test_a_doubt_about_one_time_reaches_the_total(cells, shown, total):
    write, attention = ours()
    assert [line[2] for line in listed([write, attention | cells]).rows] == ["20.00", shown, total]


def test_an_interrupted_run_has_no_total():
    assert listed(ours()[:1]).rows[1:] == [["paged_attention", "", "no row", ""], ["total", "", "no total", ""]]


def test_a_sum_that_lacks_a_call_is_not_called_a_total():
    listing = listed(ours(step_gaps="moe_route in 3 layers"))
    assert listing.rows[-1][0] == "partial sum" and "moe_route in 3 layers" in listing.note


def test_a_row_counts_in_each_of_its_steps():
    rows = [row("rope_write", "triton", 2.0, steps="a | b")]
    rows += [row("paged_attention", "triton", us, steps=name) for name, us in (("a", 5.0), ("b", 10.0))]
    assert {table.setting: table.total("triton").us for table in step_tables(rows)} == {"a": 40.0, "b": 60.0}


def test_devices_stand_side_by_side_only_for_the_same_step_and_timer():
    faster = [one | {"median_us": 1.0} for one in ours(device="H200", step_model="elsewhere/m")]
    others = ours(device="A100", step_shapes="shapes-1") + ours(device="B200", plan="graph-0")
    [listing] = totals_by_device(step_tables(ours() + faster + others))
    assert (listing.right, listing.rows[0]) == (["H100", "H200"], ["triton", "40.00", "14.00"])


def test_other_commands_rows_make_no_table():
    assert step_tables([{"op": "rope_write", "impl": "triton", "status": "pass", "median_us": 2.0}]) == []


def test_a_narrow_terminal_shortens_no_figure():
    [table] = step_tables([row("rope_write", f"engine{number}", 1000.0 + number) for number in range(9)])
    console = Console(file=(printed := io.StringIO()), width=50)
    console.print(for_a_terminal(table, console.width))
    assert all(f"10,0{number}0" in printed.getvalue() for number in range(9))


def test_compare_shortens_no_cell_of_the_published_steps():
    path = RESULTS / "step/h100-gpt-oss-120b.csv"
    steps = invoke("compare", path, path).stdout.partition("\nRuns")[0]
    assert "paged_attention, full" in steps and "vllm_fa3_planned" in steps and "…" not in steps
