"""fatsaw relink beside clang -r --hip-link: same objects, same lld, same -O, no cache."""

import argparse
import json
import statistics

from . import harness, workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clang", type=int, default=22, metavar="N", help="compiler version (default: 22)")
    parser.add_argument("--prepare", action="store_true", help="only compile the workload")
    workload.Shape.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    library = workload.prepare(workload.Shape.from_arguments(arguments), arguments.clang, arguments.work)
    if arguments.prepare:
        return
    fatsaw = harness.find_fatsaw(arguments.fatsaw)
    llvm = harness.llvm_prefix(arguments.clang)
    peer_name = f"clang {arguments.clang} -r"
    peer_output, our_output = library.folder / "by-clang.o", library.folder / "by-fatsaw.a"
    peer_flags = ["-r", "--hip-link", "-no-hip-rt", *workload.DEVICE_FLAGS]
    our_flags = ["--json", "-O", "2", "--llvm", str(llvm)]
    peer_command: harness.Command = [library.clang, *peer_flags, *library.objects, "-o", peer_output]
    our_command: harness.Command = [fatsaw, "relink", *our_flags, *library.objects, "-o", our_output]

    runs = harness.alternate(
        {
            peer_name: lambda: harness.measure(peer_command),
            "fatsaw relink": lambda: harness.measure(our_command),
        },
        arguments.pairs,
    )
    library.check(peer_output)
    library.check(our_output)
    peer, ours = runs.values()
    reports = [json.loads(run.stdout) for run in ours]
    if any(report["cache_hits"] for report in reports):
        raise harness.Failure("fatsaw took images from a cache")

    own_shares = [1 - report["link_seconds"] / run.seconds for report, run in zip(reports, ours, strict=True)]
    memory = max(run.peak_megabytes for run in ours) / max(run.peak_megabytes for run in peer)
    print(
        f"{len(library.objects)} objects, {library.shape.kernel_count} kernels, {workload.TARGET};", end=" "
    )
    print(f"{harness.CORES} cores; medians of {arguments.pairs} pairs")
    harness.print_medians(runs)
    print(f"speed-up: {harness.speedup(peer, ours)}")
    print(f"peak memory per process: {memory:.2f} of clang's")
    print(f"time outside device links: {statistics.median(own_shares):.1%}")
    print(f"images: {reports[0]['images']}")
    print(f"output bytes: {our_output.stat().st_size}, clang's {peer_output.stat().st_size}")
