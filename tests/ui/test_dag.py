from itertools import combinations

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtTest import QTest

from studio.engine.evaluate import evaluate
from studio.ui.dag.cards import TITLE_HEIGHT, lay_out
from tests.support.builders import chain, make_cluster, make_project
from tests.ui import driver


def on_screen(window, box):
    return all(
        window.dag.viewport().rect().contains(window.dag.point_of(at)) for at in (box.topLeft(), box.bottomRight())
    )


def test_cards_stay_apart_and_edges_join_them(window):
    driver.drag(window, driver.bar(window, "h.1"), driver.card(window, 2), driver.SHIFT)
    diagram, fresh = window.dag.diagram, evaluate(window.document.result.project)
    assert not any(one.box.intersects(other.box) for one, other in combinations(diagram.cards, 2))
    assert {(route.crossing.source, route.crossing.target, route.crossing.bytes) for route in diagram.routes} == {
        (crossing.source, crossing.target, crossing.bytes) for crossing in fresh.placement.crossings
    }
    for route in diagram.routes:
        assert diagram.cards[route.crossing.source].box.contains(route.points[0])
        assert diagram.cards[route.crossing.target].box.contains(route.points[-1])


def test_six_partitions_fit_a_laptop_at_nearly_full_size(window):
    driver.drag(window, driver.bar(window, "h.1"), driver.lane(window, 2))
    view = window.dag
    assert len(view.diagram.cards) == 6
    assert all(on_screen(window, card.box) for card in view.diagram.cards)
    assert (view.point_of(QPointF(100, 0)) - view.point_of(QPointF())).x() >= 85


def test_edges_from_one_card_share_a_track(gpt2):
    project = make_project(gpt2.graph, make_cluster(8), [op * 8 // len(gpt2.graph) for op in range(len(gpt2.graph))])
    long = [route for route in lay_out(evaluate(project), {}).routes if len(route.points) > 2]
    heights = {route.points[1].y() for route in long}
    assert len(heights) <= len({route.crossing.source for route in long}) < len(long)
    assert len({route.label_at.toTuple() for route in long}) == len(long)


def test_a_tall_card_shows_a_scroll_bar_and_scrolls_to_its_end(empty_window):
    window, view = empty_window, empty_window.dag
    driver.open_project(window, make_project(chain([1] * 40)))
    assert not view.scroll_bars.down.isVisible()
    driver.click(window, driver.in_graph(window, view.diagram.cards[0].box.topLeft() + QPointF(9, TITLE_HEIGHT / 2)))
    lines = view.diagram.cards[0].lines
    assert len(lines) == 40
    assert view.scroll_bars.down.isVisible()
    assert not on_screen(window, lines[-1].box)
    driver.wheel(window, view, driver.card(window, 0), -100)
    assert on_screen(window, lines[-1].box)
    QTest.keyClick(view.scroll_bars.down, Qt.Key.Key_Home)
    assert on_screen(window, lines[0].box)


def test_panning_cannot_lose_the_diagram(window):
    corner = window.dag.mapTo(window, QPoint(3, 3))
    for _ in range(3):
        driver.drag(window, corner, corner + QPoint(800, 400))
    assert window.dag.viewport().rect().contains(window.dag.point_of(window.dag.diagram.bounds.topLeft()))
