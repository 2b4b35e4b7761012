"""Time the edits that build.py compiled. It needs a GPU and CuPy.

    python measure.py DIRECTORY OUT.json

For each "<case>.<edit>", OUT.json has `ratio` (the head's time over the base's: the median of 15 alternating
timings), its `quartiles`, and the median `base_ms` and `head_ms`; or it has an `error`.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
from buffers import make_buffer

WARM_UP_COUNT = 5
SAMPLE_COUNT = 15
CASE_TIMEOUT_SECONDS = 60

# Both sides get the same buffers, since a buffer's address can affect the time.
get_cached_buffer = functools.cache(make_buffer)


def make_kernel_argument(argument: dict, index: int):
    if argument["type"] == "buffer":
        return get_cached_buffer(argument["value"], index)
    return np.dtype(argument["type"]).type(argument["value"])


def load_kernel(directory: Path, side: dict) -> Callable[[], None]:
    kernel = cupy.RawModule(path=str(directory / side["cubin"])).get_function(side["symbol"])
    if side["shared"]:
        kernel.max_dynamic_shared_size_bytes = side["shared"]
    arguments = tuple(make_kernel_argument(argument, index) for index, argument in enumerate(side["arguments"]))
    return lambda: kernel(tuple(side["grid"]), tuple(side["block"]), arguments, shared_mem=side["shared"])


def enqueue_timed_launch(launch: Callable[[], None]) -> tuple[cupy.cuda.Event, cupy.cuda.Event]:
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    launch()
    end.record()
    return start, end


def time_edit(directory: Path, sides: dict) -> dict:
    base, head = load_kernel(directory, sides["base"]), load_kernel(directory, sides["head"])
    # There is no synchronization between launches, so no timed interval includes waiting for the host.
    iteration_count = WARM_UP_COUNT + SAMPLE_COUNT
    rounds = [(enqueue_timed_launch(base), enqueue_timed_launch(head)) for _ in range(iteration_count)][WARM_UP_COUNT:]
    cupy.cuda.Device().synchronize()
    base_ms = [cupy.cuda.get_elapsed_time(*events) for events, _ in rounds]
    head_ms = [cupy.cuda.get_elapsed_time(*events) for _, events in rounds]
    lower, median, upper = statistics.quantiles(
        head_time / base_time for base_time, head_time in zip(base_ms, head_ms, strict=True)
    )
    return {
        "ratio": median,
        "quartiles": [lower, upper],
        "base_ms": statistics.median(base_ms),
        "head_ms": statistics.median(head_ms),
    }


def time_in_child(directory: Path, output_path: Path, names: list[str]) -> dict:
    """Time the edits `names` in a child process. A fault invalidates its CUDA context, so the rest get a new one."""
    command = [sys.executable, __file__, directory, output_path, "--child", *names]
    try:
        process = subprocess.run(command, capture_output=True, timeout=CASE_TIMEOUT_SECONDS)
        output, error = process.stdout, process.stderr.decode()[-500:]
    except subprocess.TimeoutExpired as timeout:
        output, error = timeout.stdout or b"", f"timed out after {CASE_TIMEOUT_SECONDS} seconds"
    results = dict(zip(names, map(json.loads, output.splitlines()), strict=False))
    unfinished = names[len(results) :]
    if unfinished:
        results[unfinished[0]] = {"error": error}
    if unfinished[1:]:
        results |= time_in_child(directory, output_path, unfinished[1:])
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("output_path", type=Path, metavar="OUT.json")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    launches = json.loads((args.directory / "launches.json").read_text())
    if args.child:
        for name in args.child:
            print(json.dumps(time_edit(args.directory, launches[name])), flush=True)
        return 0
    cases: dict[str, list[str]] = {}
    for name in launches:
        cases.setdefault(name.partition(".")[0], []).append(name)
    results = {}
    for names in cases.values():
        results |= time_in_child(args.directory, args.output_path, names)
        args.output_path.write_text(json.dumps(results, indent=1) + "\n")
    failed = [name for name, result in results.items() if "error" in result]
    print(f"timed {len(results) - len(failed)} of {len(results)} edits", *(f"failed: {n}" for n in failed), sep="\n")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
