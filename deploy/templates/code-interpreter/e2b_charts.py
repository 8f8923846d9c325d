"""Describes a matplotlib figure as the `chart` of E2B's SDKs. Runs inside Python's kernel.

Artists are told apart by their classes' names, so that a kernel which draws nothing does not load matplotlib.
"""

import re
import sys
from typing import Any

Chart = dict[str, Any]

POINTS_MAX = 300_000
# "Time (s)" or "Time [s]".
UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")


def of_class(artists: Any, name: str) -> list[Any]:
    return [artist for artist in artists if any(kind.__name__ == name for kind in type(artist).__mro__)]


def name_of(artist: Any, fallback: str) -> str:
    """matplotlib's own labels start with an underscore."""
    label = str(artist.get_label() or "_")
    return fallback if label.startswith("_") else label


def scale_of(axis: Any) -> str:
    converter = type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__
    if "Category" in converter:
        return "categorical"
    return "datetime" if "Date" in converter or "Period" in converter else str(axis.get_scale())


def values_on(axis: Any, drawn: Any) -> list[Any]:
    """Dates and categories are drawn as numbers, and given back as text."""
    scale, numbers = scale_of(axis), [float(number) for number in drawn]
    if scale == "categorical":
        return [axis.get_major_formatter()(number) or number for number in numbers]
    if scale != "datetime":
        return numbers
    # pandas counts a time series in its own periods.
    if frequency := getattr(axis, "freq", None):
        period = sys.modules["pandas"].Period
        return [period(ordinal=int(number), freq=frequency).start_time for number in numbers]
    return [sys.modules["matplotlib.dates"].num2date(number).replace(tzinfo=None) for number in numbers]


def tick_labels(axis: Any) -> list[str]:
    return list(axis.get_major_formatter().format_ticks(axis.get_majorticklocs()))


def label_at(axis: Any, position: float) -> str:
    """The text of a tick within half a step of it, where the ticks are names; otherwise the position itself."""
    is_named = scale_of(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"
    if is_named and (ticks := list(zip(axis.get_majorticklocs(), tick_labels(axis), strict=True))):
        tick, text = min(ticks, key=lambda pair: abs(pair[0] - position))
        if abs(tick - position) <= 0.5:
            return str(text)
    return str(values_on(axis, [position])[0]) if scale_of(axis) == "datetime" else f"{position:.12g}"


def axis_labels(axes: Any) -> Chart:
    chart: Chart = {}
    for name, label in ("x", axes.get_xlabel()), ("y", axes.get_ylabel()):
        unit = UNIT.search(label)
        chart |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return chart


def point_chart(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    if sum(len(points) for _, points in series) > POINTS_MAX:
        raise ValueError("too many points")
    chart = {"type": kind, **axis_labels(axes)}
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        ticks = axis.get_majorticklocs()
        chart[f"{name}_ticks"] = values_on(axis, ticks) if scale_of(axis) == "datetime" else list(map(float, ticks))
        chart |= {f"{name}_tick_labels": tick_labels(axis), f"{name}_scale": scale_of(axis)}
    chart["elements"] = [
        {
            "label": label,
            "points": list(zip(values_on(axes.xaxis, points[:, 0]), values_on(axes.yaxis, points[:, 1]), strict=True)),
        }
        for label, points in series
    ]
    return chart


def with_values_on_y(axes: Any, is_horizontal: bool) -> Chart:
    """To a client, x is always the axis of the categories."""
    labels = axis_labels(axes)
    if not is_horizontal:
        return labels
    return {{"x": "y", "y": "x"}[key[0]] + key[1:]: value for key, value in labels.items()}


def bar_chart(axes: Any, groups: list[Any]) -> Chart:
    is_horizontal = groups[0].orientation == "horizontal"
    elements = []
    for index, group in enumerate(groups):
        for bar in group:
            x, y = bar.get_x() + bar.get_width() / 2, bar.get_y() + bar.get_height() / 2
            label = label_at(axes.yaxis, y) if is_horizontal else label_at(axes.xaxis, x)
            value = bar.get_width() if is_horizontal else bar.get_height()
            elements.append({"label": label, "group": name_of(group, f"Group {index}"), "value": value})
    return {"type": "bar", **with_values_on_y(axes, is_horizontal), "elements": elements}


def pie_chart(wedges: list[Any]) -> Chart:
    # matplotlib keeps the shares as 32-bit numbers.
    elements = [
        {"label": wedge.get_label(), "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4), "radius": wedge.r}
        for wedge in wedges
    ]
    return {"type": "pie", "elements": elements}


def find_boxes(axes: Any, lines: list[Any], across: int) -> list[Chart]:
    """A box plot is kept only as its outlines, whiskers, medians and points. `across` is the categories' column."""
    outlines = [patch.get_path().vertices for patch in of_class(axes.patches, "PathPatch")]
    outlines += [line.get_xydata() for line in lines if line.get_linestyle() != "None"]
    shapes = [(line, line.get_xydata()[:, across], line.get_xydata()[:, 1 - across]) for line in lines]
    boxes = []
    for outline in outlines:
        if not 5 <= len(outline) <= 12 or (outline[0] != outline[-1]).any():
            continue
        middle = (outline[:, across].min() + outline[:, across].max()) / 2
        low, high = outline[:, 1 - across].min(), outline[:, 1 - across].max()
        whiskers, medians, outliers = [], [], []
        for line, places, values in shapes:
            if not len(places) or abs(places.mean() - middle) > 1e-9:
                continue
            if line.get_linestyle() == "None":
                outliers += [value for value in values if line.get_marker() != "^"]
            elif len(places) == 2 and places[0] == places[1] and values[0] in (low, high):
                whiskers.append(values[1])
            elif len(places) == 2 and values[0] == values[1]:
                medians.append((abs(places[1] - places[0]), values[0]))
        # The caps come before the median, and may lie on the box's edge.
        inside = [value for _, value in medians[2 if len(medians) > 2 else 0 :] if low <= value <= high]
        if len(whiskers) == 2 and inside:
            box = {"label": label_at((axes.xaxis, axes.yaxis)[across], middle), "min": min(whiskers)}
            box |= {"first_quartile": low, "median": inside[0], "third_quartile": high, "max": max(whiskers)}
            boxes.append(box | {"outliers": outliers})
    return boxes


def describe_contents(axes: Any) -> Chart:
    # Those of axhline() and axvline() are guides, and have no data.
    lines = [line for line in axes.get_lines() if line.get_transform() == axes.transData]
    if wedges := of_class(axes.patches, "Wedge"):
        return pie_chart(wedges)
    if groups := of_class(axes.containers, "BarContainer"):
        return bar_chart(axes, groups)
    for across in 0, 1:
        if boxes := find_boxes(axes, lines, across):
            return {"type": "box_and_whisker", **with_values_on_y(axes, across == 1), "elements": boxes}
    if clouds := of_class(axes.collections, "PathCollection"):
        series = [(name_of(cloud, f"Dataset {index}"), cloud.get_offsets()) for index, cloud in enumerate(clouds)]
        return point_chart(axes, "scatter", series)
    if lines := [line for line in lines if len(line.get_xydata())]:
        series = [(name_of(line, f"Line {index}"), line.get_xydata()) for index, line in enumerate(lines)]
        return point_chart(axes, "line", series)
    return {"type": "unknown", "elements": []}


def describe_axes(axes: Any) -> Chart:
    contents = describe_contents(axes) if axes.name == "rectilinear" else {"type": "unknown", "elements": []}
    return {"title": axes.get_title() or None, **contents}


def describe_figure(figure: Any) -> Chart | None:
    charts = [describe_axes(axes) for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    if len(charts) < 2:
        return charts[0] if charts else None
    title = figure.texts[0].get_text() if figure.texts else None
    return {"type": "superchart", "title": title, "elements": charts}
