import re
from pathlib import Path

from tests.support import run_python

ROOT = Path(__file__).parents[1]


def test_the_first_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    output = run_python(example).splitlines()
    assert ([line.split()[0] for line in output[:3]], len(output)) == (["32", "32", "26"], 93)
