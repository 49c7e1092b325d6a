"""Renders the report as one self-contained HTML page."""

import io
import logging
import tempfile
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from PIL import Image

from zoo.errors import ZooError
from zoo.global_rng import seeded_globals
from zoo.policies.evaluation import final_seed
from zoo.policies.importing import Importer
from zoo.policies.loading import policy_and_env
from zoo.policies.weights import Weights
from zoo.results.curves import colours, task_figure
from zoo.results.groups import Group, brief, split
from zoo.results.records import Record
from zoo.results.scores import scored_env
from zoo.results.statistics import RESAMPLES
from zoo.results.summary import Row
from zoo.show.game import Game
from zoo.show.recording import recording
from zoo.storage.run_folder import BEST
from zoo.terminal import number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLIP_FRAMES, CLIP_SIDE = 300, 240
MAX_PAIRED = 12  # a table of probabilities shows this many of the best methods

log = logging.getLogger("zoo")


def page(
    result: Mapping[str, Any],
    groups: Sequence[Group],
    records: Mapping[str, Record],
    env_settings: Row,
    clips: bool,
) -> str:
    """Return the page for what `public_report` gives. Clips play under `env_settings`."""
    palette, tasks = colours(groups), []
    for pairs in split(zip(groups, result["groups"], strict=True), lambda pair: pair[0].task):
        pairs.sort(key=lambda pair: -pair[1]["iqm"])
        rows, name = [row for _, row in pairs], pairs[0][0].task
        figure = task_figure([group for group, _ in pairs], result["metric"], palette)
        improvements = [each for each in result["improvement"] if each["tasks"] == [name]]
        tasks.append(
            {
                "name": name,
                "rows": _with_marks(rows),
                "curves": _svg(figure),
                "pairwise": _pairwise(rows, improvements),
                "keys": list(dict.fromkeys(key for row in rows for key in row["settings"])),
                "clips": [
                    _clip(records[row["best_run"]], row["method"], env_settings)
                    for row in (rows if clips else [])
                ],
            }
        )
    overall = sorted(result["overall"], key=lambda row: -row["iqm"])
    across = [each for each in result["improvement"] if len(each["tasks"]) > 1]

    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters |= {"number": number, "brief": brief}
    source = Path(__file__).with_name("report_page.html").read_text("utf-8")
    return templates.from_string(source).render(
        result=result,
        tasks=tasks,
        overall=_with_marks(overall) if overall else [],
        pairwise=_pairwise(overall, across),
        palette=palette,
        resamples=RESAMPLES,
    )


def _with_marks(rows: Sequence[Row]) -> list[Row]:
    """Add to each row the positions of its IQM, interval and seeds on one axis, in per cent."""
    marks = [
        (row["iqm"], *(row["ci95"] or [row["iqm"]] * 2), *row.get("scores", ())) for row in rows
    ]
    low, span = min(map(min, marks)), np.ptp(np.concatenate(marks))
    return [
        row | {"marks": [round(100 * (x - low) / span, 1) if span else 50 for x in values]}
        for row, values in zip(rows, marks, strict=True)
    ]


def _pairwise(rows: Sequence[Row], pairs: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """Return the probability of improvement and its interval for each pair of methods."""
    names = [row["method"] for row in rows][:MAX_PAIRED]
    table: dict[str, dict[str, Any]] = {name: dict.fromkeys(names) for name in names}
    for each in pairs:
        if each["method"] in table and each["over"] in table:
            probability, interval = each["probability"], each["ci95"]
            table[each["method"]][each["over"]] = probability, interval
            reverse = interval and [1 - interval[1], 1 - interval[0]]
            table[each["over"]][each["method"]] = 1 - probability, reverse
    return table if len(table) > 1 else {}


def _svg(figure: "Figure") -> str:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"


def _clip(record: Record, method: str, env_settings: Row) -> dict[str, str]:
    """Return a GIF of the start of one of the run's episodes, if the env can draw."""
    seed, clip = final_seed(record.seed), {"method": method, "seed": record.seed}
    try:
        config = scored_env(record.folder, record.settings, record.factory, record.eval_factory)
        weights = Weights.read(record.folder / BEST).build()
        policy, env = policy_and_env(weights, config, env_settings, Importer())
        policy.rng = np.random.default_rng(seed)
        with (
            seeded_globals(seed),
            closing(Game(env, policy, policy.deterministic, seed)) as game,
            tempfile.TemporaryDirectory() as scratch,
        ):
            with recording(path := Path(scratch, "clip.gif"), game.fps) as add:
                for _ in range(CLIP_FRAMES):
                    image = Image.fromarray(game.render())
                    image.thumbnail((CLIP_SIDE * 4 // 3, CLIP_SIDE))
                    add(np.asarray(image))
                    if game.over:
                        break
                    game.advance()
            return clip | {"gif": f"data:image/gif;base64,{b64encode(path.read_bytes()).decode()}"}
    except ZooError as error:  # its text may quote a setting, so it stays off the page
        log.warning("There is no clip of %s. %s", record.folder, error)
        return clip | {"gif": ""}
