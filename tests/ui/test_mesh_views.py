"""The timeline, the graph, the drag and the images of a language model on a mesh."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from studio.engine.evaluate import evaluate
from studio.engine.optimize.job import PartitionOptions
from studio.engine.sim.memory import alive_at
from studio.model.timeline import Activity
from studio.ui.core import facts
from studio.ui.core.chart.chart import build_chart
from studio.ui.core.chart.colors import bar_color
from studio.ui.core.chart.memory import PARTS, parts_at
from studio.ui.core.chart.rows import RowKind
from studio.ui.drag.forecast import Verdict
from studio.ui.timeline.layout import RULER_HEIGHT
from studio.ui.timeline.paint import legend, overlays
from studio.ui.widgets import theme
from studio.ui.widgets.text import width_of
from studio.workflow.export.image_options import PRESETS
from studio.workflow.open.request import Request, assemble, gather
from studio.workflow.report.trust import trust
from tests.ui import driver
from tests.ui.test_figures_agree import words_in


def on_mesh(model, devices, stages, **settings):
    settings = {"train": True, "mixed_precision": "bfloat16", **settings}
    request = Request([f"template:{model}"], devices, options=PartitionOptions(stages=stages), settings=settings)
    return assemble(gather(request)).project


@pytest.fixture(scope="module")
def pipeline():
    return on_mesh("llama-3-8b,layers=6", "1024xH100", 2, tensor_parallel=4, data_parallel=128, zero=1, microbatches=4)


@pytest.fixture(scope="module")
def sharded():
    degrees = {"tensor_parallel": 2, "context_parallel": 2, "expert_parallel": 4, "data_parallel": 4}
    return evaluate(on_mesh("mixtral-8x7b,layers=3", "16xH100", 1, zero=3, **degrees))


def test_each_group_has_a_row_and_a_color_that_the_legend_names(sharded):
    chart, tasks = build_chart(sharded), sharded.timeline.tasks
    rows, key = [row for row in chart.devices[0] if row.kind is RowKind.COMMUNICATION], dict(legend.entries(chart))
    assert [row.caption for row in rows] == ["tensor (TP)", "context (CP)", "expert (EP)", "data (DP)"]
    for row in rows:
        ops = tasks.op[row.first[tasks.activity[row.first] == Activity.COLLECTIVE]]
        assert {sharded.graph.attributes[op]["group"] for op in ops.tolist()} == {row.stream}
        assert [bar_color(code) for code in row.colors] == [key[row.caption.split()[0]]]
    assert len({code for row in rows for code in row.colors}) == 4
    assert dict(facts.of_task(sharded, int(rows[2].first[0]))[1])["Group"] == "expert parallel, 4 GPUs"


def test_memory_is_broken_down_with_the_gathered_weights_apart(sharded):
    figures = sharded.devices[0]
    parts = dict(zip(PARTS, parts_at(sharded, 0, figures.peak_at_us), strict=True))
    alive = alive_at(sharded.graph, sharded.buffers, 0, figures.peak_at_us)
    assert sum(parts.values()) == figures.peak_bytes and min(parts.values()) >= 0
    gathered = [size for at, _, size in alive if sharded.graph.tensors.names[at].endswith(("_gather", "_weights"))]
    assert parts["gathered weights"] == sum(gathered) > 0


def test_a_pass_is_one_bar_though_it_stops_for_collectives(pipeline):
    chart = build_chart(evaluate(pipeline))
    row = chart.devices[1][0]
    passes = [chart.labels(row, bar)[1] for bar in range(len(row.start))]
    assert [each for each in passes if each != "update"] == [f"{way}{turn}" for turn in range(4) for way in "FB"]


def test_a_layer_is_dragged_off_the_last_stage(empty_window, pipeline):
    window = empty_window
    driver.open_project(window, pipeline)
    before, last = window.document.result, window.dag.diagram.top[1]
    assert not any(any(card.inner.level.fragments) for card in window.dag.diagram.top)
    layer = window.dag.diagram.children(last)[0]
    driver.hold(window, driver.card_line(window, layer.label), driver.lane(window, 0))
    assert f"Move {layer.label} to stage 0" in window.dragging.hint.text()
    driver.release(window, driver.lane(window, 0))
    after = window.document.result
    assert len(after.placement.partitions) == 2 and not after.problems
    assert np.array_equal(
        np.flatnonzero((after.source_partition != before.source_partition) & ~pipeline.graph.constant), layer.ops
    )
    assert after.devices[1].load_us < before.devices[1].load_us


def test_an_image_says_what_its_lanes_stand_for(qapp, pipeline, tmp_path):
    words = words_in(result := evaluate(pipeline), tmp_path / "x.svg")
    assert {"stage 1", "512 GPUs", "tensor", "data", "pipeline", "optimizer"} <= set(words)
    for part in ("1,024 × H100", "TP 4, PP 2, DP 128, ZeRO-1", "mixed bfloat16", trust(result).brief):
        assert part in " ".join(words)
    assert "stage 1, 512 GPUs" in words_in(result, tmp_path / "x.dag.svg")
    assert "stage 1, 512 GPUs" in words_in(result, tmp_path / "narrow.svg", size=PRESETS["column"])


def test_a_long_step_is_priced_whole_and_its_ruler_says_what_is_left_out(qapp, pipeline, tmp_path):
    result = evaluate(replace(pipeline, settings=replace(pipeline.settings, microbatches=4096)))
    assert Verdict.of(result, np.array([0])).step_us == result.makespan_us > 10 * result.timeline.makespan
    words = words_in(result, tmp_path / "x.svg", title=False)
    assert any(text.startswith(f"{result.omitted.microbatches:,} more microbatches") for text in words)


@pytest.mark.parametrize("microbatches", [4, 4096])
def test_the_mark_of_the_last_edit_cuts_no_words_of_the_ruler(empty_window, pipeline, monkeypatch, microbatches):
    driver.open_project(empty_window, replace(pipeline, settings=replace(pipeline.settings, microbatches=microbatches)))
    view, result = empty_window.timeline, empty_window.document.result
    monkeypatch.setattr(overlays, "draw_text", lambda *_: None)  # Only what the mark covers is of interest.

    def ruler(share):
        earlier = SimpleNamespace(timeline=SimpleNamespace(makespan=share * result.timeline.makespan))
        monkeypatch.setattr(empty_window.document, "previous", earlier)
        return view.viewport().grab().toImage().copy(0, 0, view.viewport().width(), RULER_HEIGHT - 1)

    plain = ruler(0)
    for marked in map(ruler, (0.5, 0.7, 0.8, 0.95)):
        assert (marked == plain) == bool(result.omitted.microbatches)
        for time_us, label in view.scale.ticks():
            box = int(view.scale.x(time_us)) + 3, 0, int(width_of(label)) + 2, RULER_HEIGHT - 1
            blank = plain.copy(*box)
            blank.fill(theme.now().paper)
            assert marked.copy(*box) in (plain.copy(*box), blank) or box[0] + box[2] > plain.width()
