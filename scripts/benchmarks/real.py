"""Relinks of LAMMPS's Kokkos styles beside clang -r: cold, after editing a style, and unchanged."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from . import device_code, harness, lammps, relinks

PARTITIONING_CLANG_VERSION = 22
PARTITIONS = 8
PEER = f"clang {lammps.CLANG_VERSION} -r"
PARTITIONING_PEER = f"clang {PARTITIONING_CLANG_VERSION} -r, {PARTITIONS} partitions"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--styles",
        nargs="+",
        default=lammps.DEFAULT_STYLES,
        metavar="STYLE",
        help=f"styles to compile and link (default: {len(lammps.DEFAULT_STYLES)} common ones)",
    )
    parser.add_argument(
        "--edit",
        nargs="+",
        default=["pair_lj_cut"],
        metavar="STYLE",
        help="styles to edit, each on its own (default: pair_lj_cut)",
    )
    parser.add_argument("--prepare", action="store_true", help="only compile the workload and its edits")


def peer_command(version: int, objects: list[Path], output: Path) -> harness.Command:
    clang = harness.llvm_prefix(version) / "bin" / "clang++"
    flags = ["-r", "--hip-link", "-no-hip-rt", lammps.OPTIMISATION, *lammps.RDC_FLAGS]
    return [clang, *flags, *objects, "-o", output]


def print_cold_costs(runs: dict[str, list[harness.Run]]) -> None:
    peer, cold = runs[PEER], runs[relinks.COLD]
    longest = [max(relinks.Report.of(run).compile_seconds) for run in cold]
    share = statistics.median(piece / run.seconds for piece, run in zip(longest, peer, strict=True))
    memory = max(run.peak_megabytes for run in cold) / max(run.peak_megabytes for run in peer)
    speedup = harness.speedup(runs[PARTITIONING_PEER], cold)
    print(f"speed-up of {relinks.COLD}, over {PARTITIONING_PEER}: {speedup}")
    print(f"longest piece: {statistics.median(longest):.2f} s, 1/{1 / share:.1f} of the time of {PEER}")
    print(f"largest process: {memory:.2f} of the memory of {PEER}")
    print(f"CPU time: {harness.cpu_ratio(cold, peer):.2f}x that of {PEER}")


def compare(fatsaw: Path, objects: list[Path], edits: list[relinks.Edit], folder: Path, pairs: int) -> None:
    peer_output, our_output = folder / "by-clang.o", folder / "by-fatsaw.a"
    llvm = harness.llvm_prefix(lammps.CLANG_VERSION) / "bin"
    ours = relinks.CachedRelinks(
        [fatsaw, "relink", "--json", lammps.OPTIMISATION, "--llvm", llvm, *objects, "-o", our_output],
        our_output,
        edits,
    )
    partitioning = peer_command(PARTITIONING_CLANG_VERSION, objects, folder / "partitioned.o")
    sides = {
        PEER: harness.runner(peer_command(lammps.CLANG_VERSION, objects, peer_output)),
        relinks.COLD: ours.run_round,
        PARTITIONING_PEER: harness.runner([*partitioning, f"-flto-partitions={PARTITIONS}"]),
    }
    runs = harness.alternate(sides, pairs)

    their_code, our_code = device_code.read(peer_output), device_code.read(our_output)
    device_code.check_names(their_code, our_code)

    print(
        f"{len(objects)} objects, {len(our_code.kernels)} kernels, {lammps.TARGET}; "
        f"{harness.CORES} cores; medians of {pairs} pairs"
    )
    ours.print_results(PEER, runs)
    print_cold_costs(runs)
    print(f"device code size beside {PEER}: {our_code.size_beside(their_code)}")
    device_code.print_resource_differences(their_code, our_code)


def run(arguments: argparse.Namespace) -> None:
    if unlinked := sorted(set(arguments.edit) - set(arguments.styles)):
        raise harness.Failure(f"--edit names styles that are not in --styles: {', '.join(unlinked)}")
    tree = lammps.prepare(arguments.work)
    objects = tree.objects(arguments.styles)
    edited_objects = {style: tree.edited_object(style) for style in arguments.edit}
    if arguments.prepare:
        return
    fatsaw = harness.find_fatsaw(arguments.fatsaw)

    # The links read copies, so that an interrupted run cannot leave an edited object among the kept ones.
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch:
        folder = Path(scratch)
        copies = [Path(shutil.copy(path, folder)) for path in objects]
        edits = [
            relinks.Edit(style, folder / path.name, path.read_bytes())
            for style, path in edited_objects.items()
        ]
        compare(fatsaw, copies, edits, folder, arguments.pairs)
