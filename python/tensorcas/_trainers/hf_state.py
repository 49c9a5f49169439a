"""What the Trainer's state and folders say about its checkpoints."""

import json
import numbers
import re
from pathlib import Path
from typing import Any

from . import folders

FOLDER_PATTERN = r"checkpoint-\d+"
STATE_FILE = "trainer_state.json"
_MOST_METRICS = 500


def step_of(checkpoint: Path | str) -> int:
    """It may be a folder, or a name in the store."""
    return int(str(checkpoint).rpartition("-")[2])


def checkpoints_in(run_dir: Path) -> list[Path]:
    """Lowest step first."""
    found = (
        each for each in folders.subfolders(run_dir) if re.fullmatch(FOLDER_PATTERN, each.name)
    )
    return sorted(found, key=step_of)


def beyond_limit(
    oldest_first: list[Path], limit: int | None, newest: Path, best: str | None
) -> list[Path]:
    """Return those that the Trainer's save_total_limit removes. The newest and the best stay."""
    if not limit or limit < 0:
        return []
    kept = newest.name, Path(best or "").name
    others = [each for each in oldest_first if each.name not in kept]
    return others[: max(len(oldest_first) - limit, 0)]


def state_in(folder: Path) -> dict[str, Any] | None:
    """The Trainer writes this last, so a checkpoint that has it is whole."""
    try:
        return dict(json.loads((folder / STATE_FILE).read_text()))
    except (OSError, ValueError):
        return None


def meta_of(state: Any) -> dict[str, Any]:
    """A metric of an earlier step would pass for this checkpoint's, so those are left out."""
    metrics: dict[str, float] = {}
    for entry in reversed(state["log_history"]):
        if entry.get("step") != state["global_step"]:
            break
        for key, value in entry.items():
            if isinstance(value, numbers.Real) and len(metrics) < _MOST_METRICS:
                metrics.setdefault(str(key)[:100], float(value))
    return {**metrics, "step": state["global_step"], "epoch": state["epoch"]}


def run_within(run_dir: str | Path, output_dir: str | Path) -> str:
    """Return "", or for a trial of a search its folder's name with a slash."""
    run, output = Path(run_dir).resolve(), Path(output_dir).resolve()
    if run == output:
        return ""
    return f"{run.relative_to(output) if output in run.parents else run.name}/"
