"""Times sassdiff commands end to end against the baseline, and prints Markdown tables.

    python benchmarks/run.py [cold] [warm] [library] [cached_library] [compare] [others] [growth]

`warm` and `cached_library` need sccache on PATH. `compare` downloads two cuRAND wheels.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import baseline
import scenarios

SCCACHE_TOOLKIT = "13.2"  # sccache cannot wrap the nvcc of 13.4 or later, so in its rows both tools use this release.
SASSDIFF = Path(sys.executable).with_name("sassdiff")
DOWNLOAD_DIRECTORY = Path(__file__).parents[1] / ".tools"


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


class Benchmark:
    def __init__(self, directory):
        self.directory = directory
        self.repo = directory / "repo"
        self.checkout_directory = directory / "sides"
        self.nvcc = scenarios.TOOL_DIRECTORY / "nvcc"
        scenarios.create_target_repository(self.repo)
        scenarios.create_library_repository(directory / "library")

    @contextmanager
    def use_library_repository(self):
        previous_repo, self.repo = self.repo, self.directory / "library"
        yield
        self.repo = previous_repo

    @contextmanager
    def use_cached_base(self):
        """Compile the base with both sassdiff and sccache, and yield a `time_scenario` that uses their caches."""
        bundled_nvcc, self.nvcc = self.nvcc, scenarios.install_nvcc(SCCACHE_TOOLKIT, DOWNLOAD_DIRECTORY)
        with run_sccache_server(self.directory / "sccache"):
            baseline.check_out_sides(self.repo, self.checkout_directory, "main", "main")
            baseline.compile_and_diff(self.checkout_directory, ["90"], self.nvcc, "sccache")
            arguments = ["snapshot", "main", "--arch", "90", "-o", self.directory / "base.snapshot"]
            self.run_sassdiff(*arguments, cache="warm", exit_code=0)
            yield partial(self.time_scenario, cache="warm", launcher="sccache")
        self.nvcc = bundled_nvcc

    def run_sassdiff(self, *arguments, cache="cold", exit_code=1):
        """Return the seconds and peak MiB of one command, which must exit with `exit_code`.

        If `cache` is "cold", the cache directory is emptied first.
        """
        if cache == "cold":
            shutil.rmtree(self.directory / cache, ignore_errors=True)
        env = os.environ | {"SASSDIFF_CACHE_DIR": str(self.directory / cache), "CUDACXX": str(self.nvcc)}
        with tempfile.TemporaryFile() as log:
            start_time = time.perf_counter()
            process = subprocess.Popen(
                [SASSDIFF, *arguments], cwd=self.repo, env=env, stdout=subprocess.DEVNULL, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            elapsed_seconds = time.perf_counter() - start_time
            log.seek(0)
            assert os.waitstatus_to_exitcode(status) == exit_code, log.read().decode()
        return elapsed_seconds, usage.ru_maxrss / 1024

    def time_scenario(self, title, head, archs, target_speedup, cache="cold", launcher="", exit_code=1):
        """Time the baseline and sassdiff on `main..head`, and print a table row."""
        baseline.check_out_sides(self.repo, self.checkout_directory, "main", head)
        baseline_seconds = measure_seconds(
            baseline.compile_and_diff, self.checkout_directory, archs, self.nvcc, launcher
        )
        sassdiff_seconds, _ = self.run_sassdiff(
            f"main..{head}", "--arch", ",".join(archs), cache=cache, exit_code=exit_code
        )
        print_speedup_row(title, baseline_seconds, sassdiff_seconds, target_speedup)

    def time_cold_cache(self):
        self.time_scenario("Cold, a header edit affects every target, one architecture", "all-targets", ["90"], 2.3)
        self.time_scenario("The same, three architectures", "all-targets", ["80", "90", "120"], 2)
        self.time_scenario("Cold, the edit affects 1 of 20 targets", "one-target", ["90"], 8)

    def time_warm_cache(self):
        with self.use_cached_base() as time_scenario:
            time_scenario("Base cached, the edit affects 1 of 20 targets", "one-target", ["90"], 10)
            time_scenario("Base cached, a new head affects every target", "all-targets", ["90"], 2.3)
            time_scenario("The same command again", "all-targets", ["90"], 20)

    def time_library(self):
        with self.use_library_repository():
            self.time_scenario("Library, cold: comments and formatting", "formatting", ["90"], 5, exit_code=0)
            self.time_scenario("Library, cold: a template that no target uses", "unused", ["90"], 3, exit_code=0)
            self.time_scenario("Library, cold: the code changes", "code", ["90"], 1.6)
            self.time_inspect_after_edit()

    def time_cached_library(self):
        with self.use_library_repository(), self.use_cached_base() as time_scenario:
            time_scenario("Library, base cached: comments and formatting", "formatting", ["90"], 5, exit_code=0)
            time_scenario("Library, base cached: a template that no target uses", "unused", ["90"], 3, exit_code=0)

    def time_inspect_after_edit(self):
        arguments = ["inspect", "--config", "cmake.toml", "--arch", "90", "--kernel", "DeviceScanKernel"]
        self.run_sassdiff(*arguments, cache="inspect", exit_code=0)
        source, cubin = self.repo / "scan.cu", self.directory / "scan.cubin"
        original_text = source.read_text()
        baseline_times, sassdiff_times = [], []
        # The median of several runs is used, since the noise of one run exceeds the difference between the tools.
        for element_type in ("short", "char", "long", "unsigned", "size_t"):
            source.write_text(original_text.replace("double", element_type))
            baseline_times.append(measure_seconds(baseline.compile_and_disassemble, source, "90", cubin))
            sassdiff_times.append(self.run_sassdiff(*arguments, cache="inspect", exit_code=0)[0])
        title = "Library with CMake, warm: an edit and `inspect`"
        print_speedup_row(title, median(baseline_times), median(sassdiff_times), 0.9)
        scenarios.run_command("git", "checkout", "-q", "--", source, cwd=self.repo)

    def time_compare(self):
        releases = scenarios.install_curand_releases(DOWNLOAD_DIRECTORY / "curand")
        similar_fatbins = scenarios.create_similar_fatbins(releases[1], self.directory / "fatbins")
        for subset, pair, target_speedup in (("1% of its kernels", similar_fatbins, 20), ("most kernels", releases, 2)):
            baseline_seconds = measure_seconds(baseline.diff_libraries, *pair, self.directory / "dumps")
            sassdiff_seconds, peak_mib = self.run_sassdiff("compare", *pair)
            title = f"`compare`, a large library with {subset} changed ({peak_mib:.0f} MiB)"
            print_speedup_row(title, baseline_seconds, sassdiff_seconds, target_speedup)

    def time_other_commands(self):
        print("\n| Command | Cold | Warm |\n|---|--:|--:|")
        arch_option = ["--arch", "90"]
        for title, arguments, exit_code in (
            ("`--help`", ["--help"], 0),
            ("One small file", ["main..small", "--target", "nbody.cu", *arch_option], 1),
            ("CMake, the edit affects 1 of 6 targets", ["main..small", "--config", "cmake.toml", *arch_option], 1),
            ("NVRTC, one CUB kernel", ["main..nvrtc", "--config", "nvrtc.toml", *arch_option], 1),
            ("numba, two kernels", ["main..numba", "--config", "numba.toml", *arch_option], 1),
            ("`log` over 20 commits, 20 targets", ["log", "main..series", *arch_option], 1),
        ):
            times = [self.run_sassdiff(*arguments, cache="others", exit_code=exit_code)[0] for _ in range(2)]
            shutil.rmtree(self.directory / "others", ignore_errors=True)
            print(f"| {title} | {times[0]:.2f} s | {times[1]:.2f} s |", flush=True)

    def time_scaling(self):
        print("\n| Every kernel changed | 1,000 kernels | 10,000 kernels |\n|---|--:|--:|")
        pairs = scenarios.create_cubin_directories(self.directory / "cubins", (1000, 10000))
        commands_by_title = {"`compare`": [["compare", *pair, "-o", f"{pair[0]}.json"] for pair in pairs]}
        for format in ("text", "markdown", "html", "json", "csv"):
            commands_by_title[f"`report --format {format}`"] = [
                ["report", f"{pair[0]}.json", "--format", format] for pair in pairs
            ]
        for title, commands in commands_by_title.items():
            cells = " | ".join("{:.2f} s, {:.0f} MiB".format(*self.run_sassdiff(*command)) for command in commands)
            print(f"| {title} | {cells} |", flush=True)


SUITES = {
    "cold": Benchmark.time_cold_cache,
    "warm": Benchmark.time_warm_cache,
    "library": Benchmark.time_library,
    "cached_library": Benchmark.time_cached_library,
    "compare": Benchmark.time_compare,
    "others": Benchmark.time_other_commands,
    "growth": Benchmark.time_scaling,
}


def print_speedup_row(title, baseline_seconds, sassdiff_seconds, target_speedup):
    times = f"{baseline_seconds:.1f} s | {sassdiff_seconds:.2f} s"
    print(f"| {title} | {times} | **{baseline_seconds / sassdiff_seconds:.2f}x** | {target_speedup}x |", flush=True)


@contextmanager
def run_sccache_server(cache_directory):
    if not shutil.which("sccache"):
        sys.exit("`warm` and `cached_library` need sccache on PATH. Install it, for example from conda-forge.")
    os.environ |= {"SCCACHE_DIR": str(cache_directory), "SCCACHE_SERVER_UDS": f"{cache_directory}.socket"}
    scenarios.run_command("sccache", "--start-server")
    try:
        yield
    finally:
        statistics = subprocess.run(["sccache", "--stop-server"], capture_output=True, text=True).stdout
        for line in statistics.splitlines():
            if line.startswith(("Cache hits  ", "Cache misses  ")):
                print(line, file=sys.stderr)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = Benchmark(Path(temporary_directory))
        # This run writes the bytecode and warms the page cache.
        benchmark.run_sassdiff("main..small", "--target", "nbody.cu", "--arch", "90")
        print("| Scenario | Baseline | sassdiff | Ratio | Goal |\n|---|--:|--:|--:|--:|")
        for suite_name in sys.argv[1:] or SUITES:
            SUITES[suite_name](benchmark)
