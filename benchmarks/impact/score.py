"""Score sassdiff's causes and impacts against a set's measured ratios.

    python score.py SET.toml DIRECTORY

DIRECTORY is the output of build.py for the set. An edit that increased the time by at least 15% should be `slower`,
and its reverse `faster`. One that changed the time by at most 3% should be `negligible`. Of the launch configuration,
sassdiff is given only the dynamic shared memory size, and only if it is equal on both sides.
"""

import argparse
import json
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

import sassdiff

MIN_SLOWDOWN_RATIO = 1.15
MAX_NEUTRAL_DEVIATION = 0.03


def find_largest_changed_kernel(directory: Path, base: dict, head: dict):
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        if base["shared"] == head["shared"]:
            print(f"[[launch]]\ndynamic_shared_bytes = {base['shared']}", file=config, flush=True)
        report = sassdiff.compare(
            directory / base["cubin"], directory / head["cubin"], sassdiff.Options(config=config.name)
        )
    changed = [kernel for _, kernel in report.kernels() if kernel.status == "changed"]
    return max(changed, key=lambda kernel: kernel.head.code_bytes)


def iter_outcomes(directory: Path, sides: dict, edit: dict):
    """Yield the name of each metric that applies to `edit`, and whether sassdiff's result counts towards it."""
    forward, ratio = find_largest_changed_kernel(directory, sides["base"], sides["head"]), edit["ratio"]
    if "cause" in edit:
        yield "cause identified", any(finding.code in edit["cause"] for finding in forward.findings[:2])
    if max(ratio, 1 / ratio) >= MIN_SLOWDOWN_RATIO:
        reverse = find_largest_changed_kernel(directory, sides["head"], sides["base"])
        directions = ("slower", "faster") if ratio > 1 else ("faster", "slower")
        for kernel, expected in zip((forward, reverse), directions, strict=True):
            yield "detected", kernel.impact == expected
            yield "misclassified", kernel.impact not in (expected, "unclear")
    elif round(abs(ratio - 1), 2) <= MAX_NEUTRAL_DEVIATION:
        yield "classified as neutral", forward.impact == "negligible"
        yield "false positives", forward.impact in ("slower", "faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    launches = json.loads((arguments.directory / "launches.json").read_text())
    totals, counts = Counter(), Counter()
    for name, case in tomllib.loads(arguments.set.read_text()).items():
        for label, edit in case["edits"].items():
            for metric, is_counted in iter_outcomes(arguments.directory, launches[f"{name}.{label}"], edit):
                totals[metric] += 1
                counts[metric] += is_counted
                if is_counted == (metric in ("misclassified", "false positives")):
                    print(f"{name}.{label}: {metric if is_counted else 'not ' + metric}")
    print(", ".join(f"{metric} {counts[metric]} of {totals[metric]}" for metric in sorted(totals)))


if __name__ == "__main__":
    main()
