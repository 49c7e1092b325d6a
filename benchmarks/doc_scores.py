"""Runs the manual's examples in full, and checks each score in a comment such as `# scores 500`.

Give the names of pages to check only those. It exits with 1 if a score differs. The few
scores in Python examples are checked by tests/test_docs.py, which runs those in full.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [p for kind in ("*", "docs/*", "examples/*/*") for p in sorted(ROOT.glob(f"{kind}.md"))]
SCORE = re.compile(r"#.*?\bscores (-?\d+(?:\.\d+)?)")
# Another processor rounds differently, which changes a run as another seed does.
TOLERANCE = 0.1


def blocks(page: Path, language: str) -> list[str]:
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def needed(lines: list[str]) -> list[str]:
    """Return the commands that have a score, and those that make what these use."""
    kept: list[str] = []
    for line in reversed(lines):
        made = re.search(r"(?:--out|^zoo new) (\S+)", line)
        is_used = made and any(re.search(rf"[ /]{re.escape(made[1])}\b", each) for each in kept)
        installs_a_plugin = re.match(r"pip install (-e )?\./", line)
        if SCORE.search(line) or is_used or (kept and installs_a_plugin):
            kept.append(line)
    return kept[::-1]


def save_module(page: Path, folder: Path) -> None:
    """Write the code that the page tells its reader to save."""
    text = page.read_text(encoding="utf-8")
    if told := re.search(r"Save (.*?)as `(\w+\.py)`", text):
        code = blocks(page, "python")
        (folder / told[2]).write_text("\n".join(code if "page" in told[1] else code[:1]))


def run(line: str, page: Path, folder: Path) -> dict:
    program, *words = shlex.split(line, comments=True)
    if program == "pip":  # into the page's own folder, so that this environment stays as it is
        source = next(
            path for base in (folder, ROOT, page.parent) if (path := base / words[-1]).is_dir()
        )
        options = "--quiet", "--no-deps", "--no-build-isolation", "--target", folder / "site"
        subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
        return {}
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, "SDL_VIDEODRIVER": "dummy"}
    command = [sys.executable, "-m", "zoo", *words, "--json"]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{line} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def agrees(stated: float, returns: dict) -> bool:
    """Return True if the stated score is within a tenth of the mean, or within its 95% interval."""
    low, high = returns["ci95"]
    return low <= stated <= high or abs(stated - returns["mean"]) <= TOLERANCE * abs(stated)


def check(page: Path) -> bool:
    verdicts = []
    with tempfile.TemporaryDirectory() as name:
        save_module(page, folder := Path(name))
        for line in needed("".join(blocks(page, "sh")).splitlines()):
            result = run(line, page, folder)
            if stated := SCORE.search(line):
                returns = result.get("score", result)["metrics"]["return"]
                verdicts.append(agrees(float(stated[1]), returns))
                verdict = "ok" if verdicts[-1] else "DIFFERS"
                print(f"{verdict:7} {returns['mean']:8.4g}  {page.name}: {line}", flush=True)
    return all(verdicts)


if __name__ == "__main__":
    chosen = [page for page in PAGES if page.stem in sys.argv[1:] or not sys.argv[1:]]
    failed = [page for page in chosen if not check(page)]
    sys.exit(1 if failed or not chosen else 0)
