"""How diff ranks and groups, and the page of a report, which a real browser judges."""

import html
import json
import math
import re
import shutil
import subprocess
from pathlib import PurePosixPath

import numpy as np
import pytest
import tensorcas
import torch
from pack_files import ruin
from tensorcas import ChangedValue
from test_cli import run

MARKUP = "<img src=x onerror=alert(1)></title>\"'&amp;<b>"


def relative(before, after):
    before, after = (torch.cat([t.double().flatten() for t in each]) for each in (before, after))
    return pytest.approx(((after - before).norm() / before.norm()).item())


def test_diff_ranks_tensors_and_modules(store, folder):
    keys = ["0.attn.weight", "0.attn.bias", "0.mlp.weight", "1.mlp.weight", "embed"]
    before = {key: torch.randn(200_000 if key == "embed" else 50) for key in keys}
    steps = 0.01, 0.3, 0.1, 0.02, 0
    after = {key: before[key] * (1 + step) for key, step in zip(keys, steps, strict=True)}
    after["embed"][0] += 1
    after["1.mlp.weight"][3] = math.nan
    store.save("a", {"model": before | {"zero": torch.zeros(2)}})
    store.save("b", {"model": after | {"zero": torch.ones(2)}})

    diff = store.diff("a", "b")
    changes = {each.key[1]: each.relative_change for each in diff.changed}
    assert list(changes) == [keys[3], "zero", keys[1], keys[2], keys[0], "embed"]
    assert changes["zero"] == math.inf
    assert changes["embed"] == relative([before["embed"]], [after["embed"]])
    assert store.diff("a", "b", quick=True).changed[-1].relative_change is None
    modules = {each.key: each for each in diff.modules}
    assert list(modules)[:3] == ["model/1.mlp", "model/0.attn", "model/0.mlp"]
    assert modules["model/0.attn"].relative_change == relative(
        [before[key] for key in keys[:2]], [after[key] for key in keys[:2]]
    )
    assert [(each.key, each.tensors) for each in store.diff("a", "b", depth=2).modules] == (
        [("model/1", 1), ("model/0", 3), ("model", 2)]
    )
    assert run("diff", folder, "a", "b", "--depth", "2").splitlines()[1].split() == (
        ["changed", "model/1", "1", "0.02", "1"]
    )
    listed = json.loads(run("diff", folder, "a", "b", "--json"))
    assert listed["changed"][2]["relative_change"] == pytest.approx(0.3)


def test_diff_reports_the_values_around_the_tensors(store, folder):
    def state(number):
        same = {"nan": math.nan, "set": set("abc"), "path": PurePosixPath("a"), "none": None}
        return same | {
            "groups": [{"lr": 0.1 / number, "betas": (0.9, 0.99)}],
            "step": number,
            "loss": np.float32(number),
            "random": (0,) * 600 + (number,),
            "out": PurePosixPath(f"run{number}"),
            f"only{number}": "x",
        }

    store.save("a", state(1))
    store.save("b", state(2))
    values = {each.key: each for each in store.diff("a", "b").values}
    assert values.pop(("random",)).before.startswith("(0, 0, ")
    assert "run2" in values.pop(("out",)).after
    assert list(values.values()) == [
        ChangedValue(("groups", 0, "lr"), 0.1, 0.05, "changed"),
        ChangedValue(("step",), 1, 2, "changed"),
        ChangedValue(("loss",), 1.0, 2.0, "changed"),
        ChangedValue(("only2",), None, "x", "added"),
        ChangedValue(("only1",), "x", None, "removed"),
    ]
    assert re.search(r"groups/0/lr +0.1 +0.05\n", run("diff", folder, "a", "b"))


INSPECTOR = """<iframe src="report.html" width="1000" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const look = (cell) => ({
    title: cell.title, text: cell.innerText, width: cell.getBoundingClientRect().width,
    colour: frames[0].getComputedStyle(cell).backgroundColor.match(/\\d+/g).map(Number),
  });
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    tags: [...new Set(all("*").map((each) => each.localName))],
    requests: frames[0].performance.getEntriesByType("resource").length,
    alarms: all(".alarm").map((each) => each.innerText),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    charts: Object.fromEntries(all("figure").map((figure) => [
      figure.querySelector("svg").ariaLabel,
      [...figure.querySelectorAll(".dot")].map((dot) => dot.getBoundingClientRect().y)])),
    rows: Object.fromEntries(all("tbody tr").map((row) =>
      [row.cells[0].innerText, [...row.cells].slice(1).map(look)])),
  });
};</script>"""


def seen_in_a_browser(folder):
    if not (browser := shutil.which("chromium")):
        pytest.skip("there is no chromium; tools/setup installs it")
    (folder / "inspector.html").write_text(INSPECTOR)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-proxy-server", f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    command = [browser, *flags, (folder / "inspector.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))


def test_a_browser_shows_the_run_and_its_names_as_text(store, folder, tmp_path):
    name = MARKUP.replace("/", "")
    state = {f"{key}.w": torch.ones(9) for key in ("slow", "fast", "frozen", MARKUP)}
    for step in range(1, 5):
        state["slow.w"] *= 1.001
        state["fast.w"] *= 1.5
        state[f"{MARKUP}.w"][0] = math.nan if step >= 3 else 1
        loss = math.nan if step == 4 else 1 / step
        store.save(f"{name}/step-{step}", state, meta={"loss": loss, MARKUP: step, "note": "x"})
    printed = run("report", folder, f"{name}/", tmp_path / "report.html")
    assert printed.endswith(f"the first NaN is in {name}/step-3\n")

    page = seen_in_a_browser(tmp_path)
    assert (page["title"], page["requests"], page["overflows"]) == (f"{name}/", 0, False)
    assert not {"img", "script"} & set(page["tags"])
    assert page["alarms"] == [f"The first NaN is in {name}/step-3, in {MARKUP}.w."]
    assert set(page["charts"]) == {"loss", MARKUP, "added by each checkpoint", "added so far"}
    first, second, third = page["charts"]["loss"]  # The screen's y grows downwards.
    assert (second - first) / (third - first) == pytest.approx(0.75, abs=0.02)

    rows = page["rows"]
    assert list(rows) == ["slow", "fast", "frozen", MARKUP]
    assert [cell["title"] for cell in rows["fast"]][:2] == ["1: first saved", "2: 0.5"]
    assert sum(rows["fast"][1]["colour"]) < sum(rows["slow"][1]["colour"]) - 300
    assert rows["frozen"][1]["title"] == "2: unchanged" and rows["frozen"][1]["width"] >= 12
    assert [cell["text"] for cell in rows[MARKUP]] == ["", "", "\N{MULTIPLICATION SIGN}", ""]
    red, green, _ = rows[MARKUP][3]["colour"]
    assert rows[MARKUP][3]["title"] == "4: 1 NaN" and red > green + 50


def test_a_nan_counts_in_a_first_checkpoint_and_in_a_new_tensor(store, tmp_path):
    nan = torch.full((2,), math.nan, dtype=torch.half)
    store.save("a/step-1", nan)
    for step in 1, 2:
        store.save(f"b/step-{step}/model", torch.ones(2))
    store.save("b/step-2/optimizer", {"state": {0: {"exp_avg": nan}}})
    store.save("b/best", torch.ones(2))
    assert store.report("a", tmp_path / "r.html").first_nan == "a/step-1"
    result = store.report("b", tmp_path / "r.html")
    assert result == tensorcas.ReportResult(["b/step-1", "b/step-2"], "b/step-2", [])
    page = (tmp_path / "r.html").read_text()
    assert "optimizer: state/*/exp_avg" in page and "<code>b/best</code>" in page


def test_a_report_goes_on_past_damage_and_replaces_no_other_file(store, folder, tmp_path):
    store.save("run/step-1", torch.randn(50_000))
    (pack,) = (folder / "packs").iterdir()
    for step in 2, 3:
        store.save(f"run/step-{step}", torch.randn(50_000), parent=None)
    ruin(pack, 0, 1000)
    (tmp_path / "notes").write_text("precious")
    with pytest.raises(tensorcas.IoError, match="exists"):
        store.report("run", tmp_path / "notes")
    with pytest.raises(tensorcas.NotFoundError, match="belongs to 'ru'"):
        store.report("ru", tmp_path / "new.html")
    assert (tmp_path / "notes").read_text() == "precious" and not (tmp_path / "new.html").exists()
    assert store.report("run", tmp_path / "notes", overwrite=True).unreadable == ["run/step-1"]
    assert "No tensor holds a NaN" not in (tmp_path / "notes").read_text()
