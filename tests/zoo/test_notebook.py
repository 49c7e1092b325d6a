"""The example notebook runs in a real kernel, and shows its results under its cells."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook.ipynb"
MORE = """
zoo.resume(runs[1], steps="22k", progress=False)
zoo.export(runs[1], "policy.pt2")
zoo.sweep("a2c", "CartPole-v1", steps=256, seeds=1, out="sweep", settings={"run.envs": 2});
"""


@pytest.mark.slow
def test_the_example_shows_progress_a_plot_and_videos_with_no_warning(monkeypatch, tmp_path):
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    notebook = nbformat.read(EXAMPLE, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(MORE))
    NotebookClient(notebook, timeout=600).execute()
    train, plot, play, _, _, own, own_play, report, more = cells = [
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    ]

    def shown(outputs, form):
        return [each.data[form] for each in outputs if form in each.get("data", {})]

    assert not [each for outputs in cells for each in outputs if "Warning" in each.get("text", "")]
    assert sum("<progress" in html for html in shown(train, "text/html")) == 1
    assert (len(shown(train, "image/png")), len(shown(plot, "image/png"))) == (0, 1)
    for outputs in (play, own_play):
        assert "data:video/mp4;base64" in shown(outputs, "text/html")[0]
    assert shown(own, "text/plain")[-1] == "1.0"
    assert "'__main__:HuberPPO': 1.0" in shown(report, "text/plain")[-1]
    assert 'value="1.000"></progress> 1/1 runs' in "".join(shown(more, "text/html"))
