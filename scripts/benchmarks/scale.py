"""How list, strip and verify grow with ten times the members, and what one small object takes."""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

from . import archives, harness, workload

UNIT = """
__device__ int tally_SELF_;
__global__ void unit_SELF__kernel(int *data) { *data = tally_SELF_++; }
LAUNCHER(unit_SELF_)
"""
FORMS = {"rdc": "-fgpu-rdc", "finished": "-fno-gpu-rdc"}
STARTS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--members", type=harness.positive, default=2000, help="the smaller size (default: 2000)"
    )
    parser.set_defaults(pairs=7)


def write_library(folder: Path, unit: bytes, count: int) -> Path:
    members = archives.copies(unit, ({b"_SELF_": index} for index in range(count)))
    path = archives.write(folder / f"{count}.a", members)
    harness.measure([harness.llvm_prefix(22) / "bin" / "llvm-ranlib", path])
    harness.measure(["sync", path])
    return path


def growth(name: str, small: harness.Command, large: harness.Command, pairs: int) -> None:
    runs = harness.alternate(
        {"few": partial(harness.measure, small), "many": partial(harness.measure, large)}, pairs
    )
    few, many = runs.values()
    before, after = (statistics.median(run.seconds for run in side) for side in (few, many))
    less, more = (statistics.median(run.peak_megabytes for run in side) for side in (few, many))
    print(f"{name}: {before:.3f} s to {after:.3f} s, {harness.speedup(many, few)};", end=" ")
    print(f"resident {less:.0f} MB to {more:.0f} MB, {more / less:.1f}x")


def typical_seconds(command: harness.Command) -> float:
    return statistics.median(harness.measure(command).seconds for _ in range(STARTS))


def run(arguments: argparse.Namespace) -> None:
    fatsaw = harness.find_fatsaw(arguments.fatsaw)
    arguments.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        folder = Path(name)
        for form, flag in FORMS.items():
            unit = workload.compile_unit(folder, UNIT, flag)
            few, many = (write_library(folder, unit, n) for n in (arguments.members, 10 * arguments.members))
            print(f"{form} members, from {arguments.members} to {10 * arguments.members}", end=" ")
            print(f"({few.stat().st_size / 1e6:.0f} MB to {many.stat().st_size / 1e6:.0f} MB):")
            for verb in (["list"], ["strip", "-o", "/dev/null"], ["verify"]):
                growth(f"  {verb[0]}", [fatsaw, *verb, few], [fatsaw, *verb, many], arguments.pairs)

    small = harness.ROOT / "corpus" / "clang-22" / "alpha_kernel.o"
    ours, floor = typical_seconds([fatsaw, "list", small]), typical_seconds(["/bin/true"])
    print(f"list of one small object: {1000 * ours:.2f} ms; /bin/true takes {1000 * floor:.2f} ms")
