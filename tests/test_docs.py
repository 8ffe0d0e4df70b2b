import re
from pathlib import Path

import simcut
from simcut.evaluation.metrics import METRICS, RANK_METRICS
from simcut.scoring.measures import MEASURES

ROOT = Path(__file__).parents[1]


def test_docs_mention_every_measure_metric_and_function():
    text = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    functions = [
        name for name in simcut.__all__ if callable(getattr(simcut, name)) and name.islower()
    ]
    names = *MEASURES, *METRICS, *RANK_METRICS, *functions
    assert [name for name in names if f"`{name}" not in text] == []


def test_relative_link_targets_exist():
    for page in ROOT / "README.md", *(ROOT / "docs").rglob("*.md"):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_api_example_runs(minilm, monkeypatch):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs/api.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], namespace := {})
    assert "password" in namespace["texts"][namespace["hits"].ids[0][0]]
    assert 0 < len(namespace["matches"]) >= (~namespace["kept"]).sum()
