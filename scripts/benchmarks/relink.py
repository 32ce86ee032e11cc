"""fatsaw relink beside clang -r --hip-link: same objects, same lld, same -O, no cache."""

import argparse
import statistics

from . import harness, relinks, workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workload.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    library = workload.prepare(workload.Shape.from_arguments(arguments), arguments.clang, arguments.work)
    if arguments.prepare:
        return
    fatsaw = harness.find_fatsaw(arguments.fatsaw)
    peer_output, our_output = library.folder / "by-clang.o", library.folder / "by-fatsaw.a"
    runs = harness.alternate(
        {
            f"clang {arguments.clang} -r": harness.runner(library.peer_command(peer_output)),
            "fatsaw relink": harness.runner(library.relink_command(fatsaw, our_output)),
        },
        arguments.pairs,
    )
    library.check(peer_output)
    library.check(our_output)
    peer, ours = runs.values()
    for run in ours:
        relinks.check_nothing_cached(run)

    reports = [relinks.Report.of(run) for run in ours]
    own_shares = [1 - report.link_seconds / run.seconds for report, run in zip(reports, ours, strict=True)]
    memory = max(run.peak_megabytes for run in ours) / max(run.peak_megabytes for run in peer)
    print(f"{library.description()}; medians of {arguments.pairs} pairs")
    harness.print_medians(runs)
    print(f"speed-up: {harness.speedup(peer, ours)}")
    print(f"peak memory per process: {memory:.2f} of clang's")
    print(f"time outside device links: {statistics.median(own_shares):.1%}")
    print(reports[0].description())
    print(f"output bytes: {our_output.stat().st_size}, clang's {peer_output.stat().st_size}")
