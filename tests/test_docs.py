import re

from proteins import ROOT


def test_the_python_in_the_manual_runs(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("README.md", "docs/usage.md"):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
            exec(code, names)
    assert names["system"].getNumParticles() == 1231
    assert len(names["scores"]) == len(names["again"]) == 50
