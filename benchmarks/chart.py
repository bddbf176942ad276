"""Draw the results of race.py: `chart.py RESULTS.json CHART.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {
    "Caffe2": "#d0d4d9",
    "Caffe2 oneDNN": "#9aa1a9",
    "onnxruntime": "#e0a94f",
    "OpenVINO": "#8e6bb0",
    "c2conv tuned": "#1a6fc4",
}


def main(results, chart):
    models = json.loads(Path(results).read_text())["models"]
    names = sorted(models, key=lambda name: -models[name]["ratio"])
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False})
    figure, axes = plt.subplots(figsize=(10, 3.6), layout="constrained")
    width = 0.84 / len(COLOURS)
    for turn, (runner, colour) in enumerate(COLOURS.items()):
        speeds = [
            models[name]["ratio"] * seconds["c2conv tuned"] / seconds.get(runner, float("inf"))
            for name in names
            for seconds in [models[name]["seconds"]]
        ]
        places = [place + (turn - len(COLOURS) // 2) * width for place in range(len(names))]
        bars = axes.bar(places, speeds, width, color=colour, label=runner)
    axes.bar_label(bars, fmt="%.2f", fontsize=9)
    axes.axhline(1, color="black", linewidth=0.5)
    axes.set_xticks(range(len(names)), names, fontsize=8)
    axes.set_ylabel("Speed, with the fastest peer as 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    figure.savefig(chart, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
