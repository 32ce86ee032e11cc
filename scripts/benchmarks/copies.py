"""What splitting costs beside --split none, where all kernels call one large body that is not inlined."""

import argparse
import json
import statistics
from dataclasses import replace

from . import harness, workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workload.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    shape = replace(workload.Shape.from_arguments(arguments), one_body=True)
    library = workload.prepare(shape, arguments.clang, arguments.work)
    if arguments.prepare:
        return
    fatsaw = harness.find_fatsaw(arguments.fatsaw)

    def relink(mode: str) -> harness.Run:
        return harness.measure(
            [*library.relink_command(fatsaw, library.folder / f"{mode}.a"), "--split", mode]
        )

    sides = {"--split none": lambda: relink("none"), "--split auto": lambda: relink("auto")}
    runs = harness.alternate(sides, arguments.pairs)
    library.check(library.folder / "auto.a")
    whole, split = runs.values()
    whole_jobs, split_jobs = (json.loads(side[0].stdout)["jobs"] for side in (whole, split))
    cpu = statistics.median(
        mine.cpu_seconds / one.cpu_seconds for mine, one in zip(split, whole, strict=True)
    )
    size = sum(job["size"] for job in split_jobs) / sum(job["size"] for job in whole_jobs)
    print(f"{library.description()}; medians of {arguments.pairs} pairs")
    harness.print_medians(runs)
    print(f"images: {len(split_jobs)}")
    print(f"CPU time: {cpu:.2f} of --split none")
    print(f"device code size: {size:.2f} of --split none")
