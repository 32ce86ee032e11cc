"""An unchanged clang link of LAMMPS's Kokkos styles, with and without `fatsaw run` in front of it."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from . import device_code, harness, lammps

PEER, COLD = f"clang {lammps.CLANG_VERSION}", "under run, cold"
EDITED, UNCHANGED = "under run, edited", "under run, nothing changed"
HOST_LINKS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--edit", default="pair_lj_cut", metavar="STYLE", help="(default: pair_lj_cut)")
    parser.add_argument("--only-passing", action="store_true", help="measure only a link that passes through")


def link_command(objects: list[Path], output: Path) -> harness.Command:
    """It makes a shared library, since the rest of LAMMPS is not built."""
    clang = harness.llvm_prefix(lammps.CLANG_VERSION) / "bin" / "clang++"
    flags = ["-shared", "--hip-link", "-no-hip-rt", lammps.OPTIMISATION, *lammps.RDC_FLAGS]
    return [clang, *flags, *objects, "-o", output]


def compare_device_links(fatsaw: Path, folder: Path, arguments: argparse.Namespace) -> None:
    tree = lammps.prepare(arguments.work)
    objects = [Path(shutil.copy(path, folder)) for path in tree.objects(lammps.DEFAULT_STYLES)]
    edited = tree.edited_object(arguments.edit)
    victim, cache = folder / edited.name, folder / "cache"
    original = victim.read_bytes()
    theirs, ours = folder / "theirs.so", folder / "ours.so"
    under_run: harness.Command = [fatsaw, "run", "--cache-dir", cache, *link_command(objects, ours)]
    warm: dict[str, list[harness.Run]] = {EDITED: [], UNCHANGED: []}

    def cold_then_warm() -> harness.Run:
        shutil.rmtree(cache, ignore_errors=True)
        cold = harness.measure(under_run)
        if not cache.exists():
            raise harness.Failure("the device link passed through")
        cold_images = device_code.read_images(ours)

        shutil.copy(edited, victim)
        warm[EDITED].append(harness.measure(under_run))
        if device_code.read_images(ours) == cold_images:
            raise harness.Failure("the edit did not change the linked device code")

        victim.write_bytes(original)
        warm[UNCHANGED].append(harness.measure(under_run))
        if device_code.read_images(ours) != cold_images:
            raise harness.Failure("the device code differs between a cold and a warm cache")
        return cold

    sides = {PEER: harness.runner(link_command(objects, theirs)), COLD: cold_then_warm}
    runs = harness.alternate(sides, arguments.pairs) | warm
    their_code, our_code = device_code.read(theirs), device_code.read(ours)
    device_code.check_names(their_code, our_code)

    print(f"{len(objects)} objects, {len(our_code.kernels)} kernels; medians of {arguments.pairs} pairs")
    harness.print_medians(runs)
    for name in (COLD, EDITED, UNCHANGED):
        print(f"speed-up {name}: {harness.speedup(runs[PEER], runs[name])}")
    device_code.print_resource_differences(their_code, our_code)


def compare_host_links(fatsaw: Path, folder: Path) -> None:
    """The difference includes starting `fatsaw run` itself, which a build pays only once."""
    clang = harness.llvm_prefix(lammps.CLANG_VERSION) / "bin" / "clang"
    (folder / "main.c").write_text("int main(void) { return 0; }\n")
    harness.measure([clang, "-c", "main.c"], cwd=folder)
    link: harness.Command = [clang, "-fuse-ld=lld", "main.o", "-o", "program"]

    alone, extra = [], []
    for _ in range(HOST_LINKS):
        alone.append(harness.measure(link, cwd=folder).seconds)
        extra.append(harness.measure([fatsaw, "run", *link], cwd=folder).seconds - alone[-1])
    print(
        f"a host link of {1000 * statistics.median(alone):.1f} ms takes "
        f"{1000 * statistics.median(extra):.1f} ms more under run; median of {HOST_LINKS} pairs"
    )


def run(arguments: argparse.Namespace) -> None:
    fatsaw = harness.find_fatsaw(arguments.fatsaw)
    arguments.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch:
        if not arguments.only_passing:
            compare_device_links(fatsaw, Path(scratch), arguments)
        compare_host_links(fatsaw, Path(scratch))
