"""Relinks of a connected library beside clang -r: cold, after editing one kernel file, and unchanged."""

import argparse
from dataclasses import replace

from . import harness, relinks, workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workload.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    shape = replace(workload.Shape.from_arguments(arguments), connected=True)
    library = workload.prepare(shape, arguments.clang, arguments.work)
    if arguments.prepare:
        return
    fatsaw = harness.find_fatsaw(arguments.fatsaw)

    output = library.folder / "by-fatsaw.a"
    victim = next(path for path in library.objects if "_unit" in path.name)
    edit = relinks.Edit("one file", victim, library.edited_object(victim))
    ours = relinks.CachedRelinks(library.relink_command(fatsaw, output), output, [edit])
    peer = f"clang {arguments.clang} -r"
    peer_command = library.peer_command(library.folder / "by-clang.o")
    sides = {peer: harness.runner(peer_command), relinks.COLD: ours.run_round}
    runs = harness.alternate(sides, arguments.pairs)
    library.check(output)

    print(f"{library.description()}; medians of {arguments.pairs} pairs")
    ours.print_results(peer, runs)
