from itertools import combinations

import pytest

from fairshot_evaluator.reports.document import Scatter, ScatterPoint, pareto_front
from fairshot_evaluator.reports.html import draw


def chart(places, margin):
    points = [
        ScatterPoint(
            key=str(number),
            name=f"strategy {number}",
            x=x,
            y=y,
            x_span=(x - margin, x + margin),
            y_span=(y - margin, y + margin),
            shape="circle",
            on_front=False,
            named=True,
        )
        for number, (x, y) in enumerate(places)
    ]
    words = dict.fromkeys(["description", "x_title", "y_title", "note"], "")
    return Scatter(points=points, x_floor=0.5, y_band=(1, 1), y_line=0.9, legend=[], **words)


def test_the_front_drops_a_point_that_ties_on_one_figure_and_loses_on_the_other():
    points = [(0.9, 0.5), (0.8, 0.5), (0.7, 0.9), (0.7, 0.9), (0.6, 0.8)]
    assert pareto_front(points) == {(0.9, 0.5), (0.7, 0.9)}


@pytest.mark.parametrize("width", [343, 880])
@pytest.mark.parametrize(("place", "margin"), [((0.7, 0.8), 0.1), ((1, 1), 0), ((0, 0), 0)])
def test_points_in_one_place_all_get_labels_that_are_apart_and_in_the_picture(width, place, margin):
    drawing = draw(chart([place] * 6, margin), width, 380)
    boxes = [label.box for label in drawing.labels]
    assert len(boxes) == 6
    assert all(label.leader for label in drawing.labels)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(box.half_width <= box.x <= width - box.half_width for box in boxes)


def test_the_axes_hold_every_interval_and_more_is_up_and_to_the_right():
    drawing = draw(chart([(0.62, 0.41), (0.83, 0.77)], 0.05), 880, 380)
    x, y = drawing.x, drawing.y
    assert x.start <= x.at(0.57) < x.at(0.88) <= x.end
    assert y.start >= y.at(0.36) > y.at(1) >= y.end


def test_a_rounding_error_puts_no_point_on_the_front():
    assert pareto_front([(0.6, 0.3), (0.5, 0.1 + 0.2)]) == {(0.6, 0.3)}
