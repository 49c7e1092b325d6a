import json
import os
import time
from pathlib import Path

import pytest

import zoo
from runs import logged, outcome, quick
from zoo.tracking import sending

SECRETS = {"env.data": "patients.csv", "run.eval_env.data": "clinic.csv"}
SETTINGS = SECRETS | {"env.price": 2, "run.video_every": 256, "run.episodes_per_point": 8}
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_trackers")]


def trained_and_resumed(tracker):
    quick("a2c", "steered:Shop", 256, "private", settings=SETTINGS | {"run.trackers": tracker})
    zoo.resume("private", imports="steered", steps=512, progress=False)
    return [(row["steps"], 10) for row in logged("private", "episodes")]


def test_mlflow_gets_one_run_with_settings_metrics_and_videos(caplog):
    from mlflow import MlflowClient

    returns = trained_and_resumed("mlflow")
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("zoo").experiment_id])
    history = client.get_metric_history(run.info.run_id, "episodes/return")
    assert sorted((each.step, each.value) for each in history) == returns
    assert (run.data.params["env.price"], run.data.params["env.data"]) == ("2", "<withheld>")
    assert (run.data.tags["run.steps"], run.info.status) == ("512", "FINISHED")
    assert len(client.list_artifacts(run.info.run_id, "videos")) == 3
    assert not any(text in Path("mlflow.db").read_bytes() for text in (b".csv", b"private"))
    assert "tracker" not in caplog.text


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, record = path.read_bytes(), 7, b""  # LevelDB's log format, after a header
    while position + 7 <= len(data):
        position += left if (left := -position % 32_768) < 7 else 0
        size, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        record, position = record + data[position + 7 : position + 7 + size], position + 7 + size
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(record)
            record = b""


def test_wandb_gets_one_run_with_settings_metrics_and_videos(caplog):
    returns = trained_and_resumed("wandb")
    paths = sorted(Path("private/trackers/wandb").glob("wandb/offline-*/*.wandb"))
    records = [record for path in paths for record in wandb_records(path)]
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    rows = [{i.key or i.nested_key[0]: i.value_json for i in r.history.item} for r in records]
    sent = [(int(r["steps"]), float(r["episodes/return"])) for r in rows if "episodes/return" in r]
    assert sent == returns
    assert sum("video" in row for row in rows) == 3
    config = {item.key: json.loads(item.value_json) for r in records for item in r.config.update}
    assert (config["env.price"], config["env.data"], config["run.steps"]) == (2, "<withheld>", 512)
    assert not any(b".csv" in path.read_bytes() for path in paths)
    assert "tracker" not in caplog.text


class Notebook(zoo.Tracker):
    """Writes a line for each row, and misbehaves as the file `trouble` says."""

    def __init__(self, name, settings, folder, run_id):
        self.id, self.path = run_id or "first", folder / "rows.txt"

    def log(self, metrics, steps):
        if steps > 128 and (trouble := Path("trouble")).exists():
            if trouble.read_text() == "hang":
                time.sleep(600)
            raise ConnectionError("no route")
        with self.path.open("a") as file:
            print(steps, next(iter(metrics)), file=file)

    def finish(self, status):
        self.path.with_name(status).touch()


def noted(run):
    return Path(run, "trackers/notebook/rows.txt").read_text().splitlines()


@pytest.mark.parametrize(("trouble", "cause"), [("fail", "no route"), ("hang", "in time")])
def test_a_trackers_failure_costs_nothing_and_resuming_sends_the_rest(
    plug, monkeypatch, caplog, trouble, cause
):
    plug(tracker={"notebook": Notebook})
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    tracked = {"run.trackers": "notebook"}
    quick("a2c", "steered:Shop", 256, "sound", settings=tracked)
    Path("trouble").write_text(trouble)
    with monkeypatch.context() as patch:
        patch.setattr(sending, "PATIENCE", 8)
        assert quick("a2c", "steered:Shop", 256, "run", settings=tracked)["status"] == "finished"
    assert cause in caplog.text
    assert outcome("run") == outcome("sound")

    Path("trouble").unlink()
    zoo.resume("run", imports="steered", progress=False)
    assert noted("run") == noted("sound")


def test_no_tracker_runs_unless_it_is_asked_for_and_a_wrong_name_is_refused():
    assert not Path(quick("a2c", "steered:Shop", 64)["run"], "trackers").exists()
    with pytest.raises(zoo.ZooError, match="Did you mean 'wandb'"):
        quick("a2c", "steered:Shop", 64, "other", settings={"run.trackers": "wand"})
    assert not Path("other").exists()
