"""How the time of `groups` grows from a number of objects to ten times as many."""

import argparse
import json
import statistics
from pathlib import Path

from . import archives, harness, workload

# Compiled once; each copy gets its own numbers, which are as long as the placeholders.
UNIT = """
__device__ int common(int), link_NEXT_(int);
inline __device__ int tally_TEAM_;
template <int N> __device__ __noinline__ int scale(int x) { return x * N + 1; }
__device__ __noinline__ int link_SELF_(int x) { return FOLLOW(scale<3>(x)) + 1; }
__global__ void unit_SELF__kernel(int *data) { *data = common(link_SELF_(*data)) + tally_TEAM_++; }
LAUNCHER(unit_SELF_)
"""
COMMON = "__device__ int common(int x) { return 2 * x; } __device__ int link999999(int x) { return x; }"
TEAM_SIZE = 5
# In a star all objects call one function, which makes them one group. In a chain each also calls the
# next, which is the worst case for a walk of the graph.
SHAPES = {"star": "-DFOLLOW=", "chain": "-DFOLLOW=link_NEXT_"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--objects", type=harness.positive, default=1000, help="the smaller size (default: 1000)"
    )


def write_library(path: Path, unit: bytes, common: bytes, count: int) -> None:
    numbers = (
        {
            b"_SELF_": index,
            b"_NEXT_": index + 1 if index + 1 < count else 999999,
            b"_TEAM_": index // TEAM_SIZE,
        }
        for index in range(count)
    )
    archives.write(path, [*archives.copies(unit, numbers), common])


def run(arguments: argparse.Namespace) -> None:
    fatsaw = harness.find_fatsaw(arguments.fatsaw)
    folder = arguments.work / "groups"
    folder.mkdir(parents=True, exist_ok=True)
    common = workload.compile_unit(folder, COMMON, "-DCOMMON")
    for shape, flag in SHAPES.items():
        unit = workload.compile_unit(folder, UNIT, flag)
        few, many = folder / "few.a", folder / "many.a"
        write_library(few, unit, common, arguments.objects)
        write_library(many, unit, common, 10 * arguments.objects)
        runs = harness.alternate(
            {
                f"{shape} of {arguments.objects}": harness.runner([fatsaw, "groups", "--json", few]),
                f"{shape} of {10 * arguments.objects}": harness.runner([fatsaw, "groups", "--json", many]),
            },
            arguments.pairs,
        )
        small, large = runs.values()
        report = json.loads(large[0].stdout)
        groups, pieces = report["groups"], report["pieces"]
        if sum(len(group["members"]) for group in groups) < 10 * arguments.objects:
            raise harness.Failure("some objects are in no group")
        harness.print_medians(runs)
        growth = statistics.median(
            big.seconds / little.seconds for big, little in zip(large, small, strict=True)
        )
        print(f"{shape}: {harness.counted(len(groups), 'group')}, {harness.counted(len(pieces), 'piece')}")
        print(f"{shape}: ten times the objects take {growth:.1f}x the time")
