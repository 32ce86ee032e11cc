"""`list` on a large installation beside reading the first bytes of each file, and its memory on wheels."""

import argparse
import json
import os
import shutil
import zipfile
from pathlib import Path

from . import harness

LIBRARIES = [harness.ROOT / "corpus" / "clang-22" / f"lib{name}.a" for name in ("alpha", "beta", "gamma")]
FILES_PER_FOLDER = 50
# One file in this many is a host program, which has to be opened to see that it has no device code.
HOST_PROGRAM_SPACING = 100
TEXT = b"def step(field, cell):\n    return field[cell] * 0.5  # An ordinary line of a script.\n" * 100
PEER = 'find "$0" -type f -exec head -q -c 4096 {} + >/dev/null'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--files", type=harness.positive, default=50000, help="files in the tree (default: 50000)"
    )
    parser.add_argument(
        "--megabytes", type=harness.positive, default=1000, help="of the large wheel (default: 1000)"
    )


def write_tree(tree: Path, count: int) -> None:
    program = Path("/bin/true").read_bytes()
    for index in range(count):
        folder = tree / f"package{index // FILES_PER_FOLDER // 30}" / f"module{index // FILES_PER_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{index}").write_bytes(TEXT if index % HOST_PROGRAM_SPACING else program)
    for library in LIBRARIES:
        shutil.copy(library, tree)


def write_wheel(path: Path, megabytes: int) -> None:
    """Each library gets one more member, of bytes that do not compress."""
    size = megabytes * 2**20 // len(LIBRARIES) // 2 * 2
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for library in LIBRARIES:
            with wheel.open(f"package/{library.name}", "w", force_zip64=True) as entry:
                entry.write(library.read_bytes())
                entry.write(f"{'data/':16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n".encode())
                entry.write(b"\0" * 16)
                for start in range(16, size, 2**20):
                    entry.write(os.urandom(min(2**20, size - start)))


def check_listing(run: harness.Run) -> None:
    if json.loads(run.stdout)["packages"][0]["files"] != len(LIBRARIES):
        raise harness.Failure("`list` did not find the libraries")


def measure_tree(fatsaw: Path, tree: Path, arguments: argparse.Namespace) -> None:
    write_tree(tree, arguments.files)
    sides = {
        "find and head": harness.runner(["sh", "-c", PEER, tree]),
        "fatsaw list": harness.runner([fatsaw, "list", "--json", tree]),
    }
    runs = harness.alternate(sides, arguments.pairs)
    peer, ours = runs.values()
    check_listing(ours[0])
    harness.print_medians(runs)
    print(f"{arguments.files} files: list takes {harness.speedup(ours, peer)} the time of the peer")
    print(f"CPU time beside the peer: {harness.cpu_ratio(ours, peer):.2f}x")


def measure_wheels(fatsaw: Path, folder: Path, arguments: argparse.Namespace) -> None:
    for megabytes in (max(1, arguments.megabytes // 20), arguments.megabytes):
        wheel, peak = folder / "package.whl", folder / "peak"
        write_wheel(wheel, megabytes)
        # A child of Python starts with Python's own peak, which is larger than the one to measure.
        run = harness.measure(["/usr/bin/time", "-f%M", "-o", peak, fatsaw, "list", "--json", wheel])
        check_listing(run)
        print(f"wheel of {megabytes} MB: {run.seconds:.2f} s, peak {int(peak.read_text()) / 1024:.1f} MB")


def run(arguments: argparse.Namespace) -> None:
    fatsaw = harness.find_fatsaw(arguments.fatsaw)
    folder = arguments.work / "tree"
    shutil.rmtree(folder, ignore_errors=True)
    measure_tree(fatsaw, folder / "installation", arguments)
    measure_wheels(fatsaw, folder, arguments)
    shutil.rmtree(folder)
