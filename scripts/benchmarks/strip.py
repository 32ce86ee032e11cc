"""fatsaw strip beside llvm-objcopy and cp, on an archive that is half device code."""

import argparse
import json
import random
import shutil
import string
import tempfile
from pathlib import Path

from . import archives, harness, workload

MEMBER_BYTES = 250_000
FUNCTIONS_PER_MEMBER = 120
BUNDLE_SECTIONS = "__CLANG_OFFLOAD_BUNDLE__*"
# Each member has its own number in place of these digits, so that all symbols differ.
PLACEHOLDER = b"_INDEX_"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--members", type=harness.positive, default=2000, help="of 250 kB each (default: 2000)"
    )
    parser.set_defaults(pairs=7)


def source(functions: int, host_bytes: int, device_bytes: int) -> str:
    """Functions that each have a section and relocations, and a table on each side that fills the size up."""
    dice = random.Random(1)
    host, device = (
        "".join(dice.choices(string.printable[:68], k=size)) for size in (host_bytes, device_bytes)
    )
    lines = [
        "double sample(const double *field, int cell);",
        f"namespace unit{PLACEHOLDER.decode()} {{",
        f'extern const char host_table[] = R"~({host})~";',
        f'__device__ char device_table[] = R"~({device})~";',
        "__global__ void kernel(char *out) { out[LANE] = device_table[LANE]; }",
        "void run() { kernel<<<1, 64>>>(nullptr); }",
    ]
    lines += [
        f"double integrate_step{n}(const double *field, int cell)"
        f" {{ return sample(field, cell + {n}) * sample(field, cell) + sample(field, -cell); }}"
        for n in range(functions)
    ]
    return "\n".join([*lines, "}"])


def template(llvm: Path, folder: Path, functions: int, size: int) -> bytes:
    """A real rdc object of about `size` bytes, half of which are device code."""
    text, compiled, stripped = folder / "unit.hip", folder / "unit.o", folder / "host.o"
    prelude = harness.ROOT / "corpus" / "src" / "prelude.h"
    flags: harness.Command = [*workload.COMPILE_FLAGS, "-ffunction-sections", "-include", prelude]
    host_bytes = device_bytes = 1
    for _ in range(4):
        text.write_text(source(functions, host_bytes, device_bytes))
        harness.measure([llvm / "bin" / "clang++", *flags, "-cuid=unit", "-c", text, "-o", compiled])
        harness.measure([llvm / "bin" / "llvm-objcopy", "-R", BUNDLE_SECTIONS, compiled, stripped])
        whole, host = compiled.stat().st_size, stripped.stat().st_size
        host_bytes = max(1, host_bytes + size // 2 - host)
        device_bytes = max(1, device_bytes + size // 2 - (whole - host))
    if max(abs(host - size / 2), abs(whole - size)) > size / 100:
        raise harness.Failure(f"a member has {whole} bytes, {host} of them host code; wanted {size} and half")
    return compiled.read_bytes()


def write_archive(llvm: Path, path: Path, member: bytes, count: int) -> Path:
    archives.write(path, archives.copies(member, ({PLACEHOLDER: number} for number in range(count))))
    harness.measure([llvm / "bin" / "llvm-ranlib", path])
    return path


def fresh(command: harness.Command, output: Path) -> harness.Run:
    """No side pays for freeing an earlier output, or for writing another side's to the disk."""
    output.unlink(missing_ok=True)
    run = harness.measure([*command, output])
    output.unlink()
    return run


def least_megabytes(command: harness.Command, output: Path) -> int:
    """The least limit on heap and stacks under which the command succeeds. Mapped inputs are exempt."""
    failing, enough = 0, 1024
    while enough - failing > 1:
        middle = (failing + enough) // 2
        try:
            # A backtrace needs memory too, and Rust's hangs without it.
            limits = ["--core=0", f"--data={middle * 10**6}"]
            fresh(["env", "RUST_BACKTRACE=0", "prlimit", *limits, *command], output)
            enough = middle
        except harness.Failure:
            failing = middle
    return enough


def check(llvm: Path, fatsaw: Path, ours: Path, theirs: Path) -> None:
    symbols = [harness.measure([llvm / "bin" / "llvm-nm", "-M", path]).stdout for path in (ours, theirs)]
    if symbols[0] != symbols[1]:
        raise harness.Failure("the two outputs have different symbols or indexes")
    if json.loads(harness.measure([fatsaw, "list", "--json", ours]).stdout)["images"]:
        raise harness.Failure("fatsaw left device code behind")


def compare(llvm: Path, fatsaw: Path, folder: Path, members: int, pairs: int) -> None:
    member = template(llvm, folder, FUNCTIONS_PER_MEMBER, MEMBER_BYTES)
    archive = write_archive(llvm, folder / "large.a", member, members)
    ours, theirs = folder / "ours.a", folder / "theirs.a"
    objcopy: harness.Command = [llvm / "bin" / "llvm-objcopy", "-R", BUNDLE_SECTIONS, archive]
    strip: harness.Command = [fatsaw, "strip", archive, "-o"]
    harness.measure([*objcopy, theirs])
    harness.measure([*strip, ours])
    check(llvm, fatsaw, ours, theirs)
    size, left = archive.stat().st_size, ours.stat().st_size
    theirs.unlink()
    harness.measure(["sync", archive])

    runs = harness.alternate(
        {
            "llvm-objcopy 22": lambda: fresh(objcopy, ours),
            "cp": lambda: fresh(["cp", "--reflink=never", archive], ours),
            "fatsaw strip": lambda: fresh(strip, ours),
        },
        pairs,
    )
    print(f"{members} members, {size / 1e6:.0f} MB, {1 - left / size:.0%} device code;", end=" ")
    print(f"{harness.CORES} cores; medians of {pairs} rounds")
    harness.print_medians(runs)
    for peer in ["llvm-objcopy 22", "cp"]:
        print(f"speed-up over {peer}: {harness.speedup(runs[peer], runs['fatsaw strip'])}")
    print(f"allocated: at most {least_megabytes(strip, ours)} MB (the peak above counts the mapped input)")
    archive.unlink()


def run(arguments: argparse.Namespace) -> None:
    fatsaw, llvm = harness.find_fatsaw(arguments.fatsaw), harness.llvm_prefix(22)
    arguments.work.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(arguments.work).free < 3 * arguments.members * MEMBER_BYTES:
        raise harness.Failure(f"{arguments.work} needs room for three copies of the archive")
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        compare(llvm, fatsaw, Path(folder), arguments.members, arguments.pairs)
