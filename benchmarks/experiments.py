"""How sweeps and reports scale. Prints Markdown tables. Run it on an idle machine."""

from pathlib import Path

import side_by_side as bench

STEPS = "--steps=3M"


def sweep(folder: Path) -> None:
    """Eight single-threaded runs of A2C on snake, as whole commands."""
    words = "sweep", "--agent=a2c", "--env=snake", "--seeds=8", STEPS
    bench.zoo("train", "a2c", "snake", "--steps=1", "--out", folder / "warm")  # fills numba's cache
    alone = [
        ("train", "a2c", "snake", STEPS, f"--seed={n}", "--out", folder / f"{n}") for n in range(8)
    ]
    times = {
        "`zoo sweep`": bench.zoo(*words, "--out", folder / "together")["wall"],
        "`zoo sweep --jobs 1`": bench.zoo(*words, "--jobs=1", "--out", folder / "queued")["wall"],
        "`zoo train`, eight times": sum(bench.zoo(*each)["wall"] for each in alone),
    }
    bench.header("Eight runs", "Wall time", "The sweep is faster by")
    for name, took in times.items():
        bench.row(name, f"{took:.0f} s", f"{took / times['`zoo sweep`']:.2f}x")


def report(folder: Path) -> None:
    """Short CartPole runs of five seeds a method, so that methods, pairs and clips grow too."""
    rates = [f"{n}e-4" for n in range(1, 41)]
    words = "--agent=a2c", "--env=CartPole-v1", "--steps=2k", "--set=run.evaluations=1"
    bench.zoo("sweep", *words, f"--grid=agent.learning_rate={','.join(rates)}", "--out", folder)
    methods = sorted(folder.glob("CartPole-v1/*"))
    bench.header("Report", "20 runs", "200 runs", "Ratio")
    for name, flags in (("With the sweep's scores", []), ("Scoring each run", ["--episodes=101"])):
        few, many = (
            bench.zoo("report", *chosen, *flags, "--out", folder / "report.html")["wall"]
            for chosen in (methods[::10], methods)
        )
        bench.row(name, f"{few:.1f} s", f"{many:.1f} s", f"{many / few:.1f}x")


if __name__ == "__main__":
    bench.main(__doc__, sweep, report)
