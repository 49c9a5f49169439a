"""Draws the README's chart from the tables in docs/benchmarks.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
BARS = {
    "save again, unchanged": ("unchanged save, bf16", "`torch.save` + fsync"),
    "first save, bf16": ("first save, bf16", "`torch.save` + fsync"),
    "first save, fp32": ("first save, fp32", "`torch.save` + fsync"),
    "first save, 100,000 tiny tensors": (
        "first save, 100,000 tiny tensors",
        "`torch.save` + fsync",
    ),
    "save of 1 MB": ("a later save, 1 MB", "`torch.save` + fsync"),
    "load, from the page cache": ("load, bf16, warm", "`torch.load`"),
    "load, from the disk": ("load, bf16, cold", "`torch.load`"),
}


def ratios() -> dict[tuple[str, str], float]:
    lines = (DOCS / "benchmarks.md").read_text().splitlines()
    rows = (line.strip("| ").split(" | ") for line in lines if line.endswith("x as fast |"))
    return {(row[0], row[-3]): float(row[-1].partition("x")[0]) for row in rows}


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 11})
    values = [ratios()[row] for row in BARS.values()]
    figure, axes = plt.subplots(figsize=(7.5, 3.1), layout="constrained")
    colours = ["#2f6fb2" if value >= 1 else "#c8672a" for value in values]
    bars = axes.barh(list(BARS), values, color=colours)
    axes.bar_label(bars, fmt="%.1fx", padding=4, backgroundcolor="white", zorder=1.5)
    axes.axvline(1, color="#555555", linewidth=1, zorder=1)
    axes.set(xticks=[], title="Speed, where torch.save with fsync or torch.load is 1")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(
        DOCS / "speed.svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )


if __name__ == "__main__":
    main()
