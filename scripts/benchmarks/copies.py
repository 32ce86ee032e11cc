"""What splitting costs beside --split none, where all kernels call one large body that is not inlined."""

import argparse
from dataclasses import replace

from . import device_code, harness, relinks, workload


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
    whole_code, split_code = (device_code.read(library.folder / name) for name in ("none.a", "auto.a"))

    print(f"{library.description()}; medians of {arguments.pairs} pairs")
    harness.print_medians(runs)
    print(relinks.Report.of(split[0]).description())
    print(f"CPU time beside --split none: {harness.cpu_ratio(split, whole):.2f}x")
    print(f"device code size beside --split none: {split_code.size_beside(whole_code)}")
