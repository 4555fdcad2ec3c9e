import json
import re

from proteins import ROOT

PAGES = ("usage", "folding", "inputs", "modes", "compare", "seeds")


def test_the_python_in_the_manual_runs(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("README.md", *(f"docs/{each}.md" for each in PAGES)):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
            exec(code, names)
    assert names["system"].getNumParticles() == 1231
    assert "76 of 76" in names["target"].notices[0]
    assert len(names["scores"]) == len(names["again"]) == 50
    assert names["result"].metrics["rmsf_r"] > 0.9
    assert (tmp_path / "seeds" / "seed_2.state.xml").exists()


def test_the_notebook_runs(monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    names = {}
    for cell in json.loads((ROOT / "examples" / "tour.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert "seed_2" in names["seeds"]._repr_html_()
