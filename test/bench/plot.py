"""Draws training rates as bars: plot.py RATES.json PICTURE."""

import json
import statistics
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

COLOURS = {"Flotilla": "#1565c0", "Limit": "#d9d9d9"}
PEER_COLOUR = "#8a8a8a"


def draw(groups: dict[str, dict[str, list[float]]]) -> Figure:
    bars = [len(rates) for rates in groups.values()]
    figure = Figure(figsize=(8, 1.4 + 0.28 * sum(bars)), layout="constrained")
    panels = figure.subplots(len(groups), height_ratios=bars)
    for axes, (title, rates) in zip(panels, groups.items(), strict=True):
        for place, (name, values) in enumerate(rates.items()):
            low, middle, high = (f(values) / 1000 for f in (min, statistics.median, max))
            colour = next((c for word, c in COLOURS.items() if name.startswith(word)), PEER_COLOUR)
            axes.barh(place, middle, color=colour, xerr=[[middle - low], [high - middle]])
            axes.text(high, place, f"  {middle:.1f}", va="center")
        axes.set_yticks(range(len(rates)), list(rates))
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Thousand examples a second: median and range")
    return figure


if __name__ == "__main__":
    rcParams.update({"svg.fonttype": "none", "font.size": 9})
    draw(json.loads(Path(sys.argv[1]).read_text())).savefig(sys.argv[2])
