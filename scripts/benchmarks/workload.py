"""A generated HIP rdc library, compiled once and kept in the work folder.

A group is one unit of device functions and several units of kernels that call them. All units
instantiate the same templates, as C++ does. In the connected form every kernel also calls a
function of one unit that all groups share. In the one-body form no function may be inlined, and
every kernel also reaches all functions of all groups.
"""

import argparse
import hashlib
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .harness import CORES, ROOT, Command, Failure, llvm_prefix, measure, note, positive

TARGET = "gfx90a"
DEVICE_FLAGS = ["-O2", "-fgpu-rdc", f"--offload-arch={TARGET}"]
COMPILE_FLAGS = ["-x", "hip", "-nogpuinc", "-nogpulib", "-fhip-new-launch-api", *DEVICE_FLAGS]

FUNCTIONS_PER_UNIT = 8
CALLS_PER_KERNEL = 4
SHARED_STATEMENTS = 6

TEMPLATES = """
template <int Terms> __device__ __noinline__ double taylor(double t) {
  double total = 1;
  for (int term = 1; term <= Terms; ++term) total = 1 + total * t / term;
  return total;
}
"""


@dataclass(frozen=True)
class Shape:
    groups: int = 16
    units: int = 4
    kernels: int = 6
    statements: int = 24
    connected: bool = False
    one_body: bool = False

    @staticmethod
    def from_arguments(arguments: argparse.Namespace) -> "Shape":
        return Shape(groups=arguments.groups)

    @property
    def kernel_count(self) -> int:
        return self.groups * self.units * self.kernels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clang", type=int, default=22, metavar="N", help="compiler version (default: 22)")
    parser.add_argument("--groups", type=positive, default=Shape.groups, help="groups of units (default: 16)")
    parser.add_argument("--prepare", action="store_true", help="only compile the workload")


def signature(function: str) -> str:
    return f"__device__ double {function}(const double *field, int cell, double value)"


def statement(dice: random.Random, position: int) -> str:
    """A division, a guarded call or a loop, equally often."""
    factor, reach = round(0.5 + 1.5 * dice.random(), 4), dice.randint(1, 63)
    match dice.randrange(3):
        case 0:
            return f"value = {factor} * value + field[cell + {reach}] / ({position} + value);"
        case 1:
            return (
                f"if (field[cell + {reach}] < value) value = {factor} * taylor<{dice.randint(3, 8)}>(value);"
            )
        case _:
            return f"for (int n = 0; n < cell % {reach + 1}; ++n) value += {factor} * field[n];"


def function_unit(
    dice: random.Random,
    functions: list[str],
    statements: int,
    prefix: str = "",
    make_statement: Callable[[random.Random, int], str] = statement,
) -> str:
    lines = []
    for function in functions:
        lines.append(prefix + signature(function) + " {")
        lines += ["  " + make_statement(dice, position) for position in range(1, statements + 1)]
        lines += ["  return value;", "}"]
    return "\n".join(lines)


def calling_unit(function: str, callees: list[str]) -> str:
    declarations = "".join(signature(callee) + ";\n" for callee in callees)
    calls = "".join(f"  value = {callee}(field, cell, value);\n" for callee in callees)
    return f"{declarations}__noinline__ {signature(function)} {{\n{calls}  return value;\n}}"


def kernel_unit(unit: str, calls_by_kernel: list[list[str]]) -> str:
    lines = [signature(function) + ";" for function in sorted(set().union(*calls_by_kernel))]
    for number, calls in enumerate(calls_by_kernel):
        lines += [
            f"__global__ void {unit}_kernel{number}(double *field) {{",
            "  __shared__ double ring[64];",
            "  int cell = LANE;",
            "  ring[cell & 63] = field[cell];",
            "  __builtin_amdgcn_s_barrier();",
            "  double value = ring[(cell + 1) & 63];",
            *(f"  value = {function}(field, cell, value);" for function in calls),
            "  field[cell] = value;",
            "}",
        ]
    launches = (f"  {unit}_kernel{number}<<<1, 64>>>(nullptr);" for number in range(len(calls_by_kernel)))
    return "\n".join([*lines, f"void {unit}_run() {{", *launches, "}"])


def source_files(units: dict[str, str], header: str, kernel_units: list[str]) -> dict[str, str]:
    """Source text by file name: the library's .hip files, their header, and a main.cpp that launches all."""
    files = {f"{unit}.hip": f'#include "workload.h"\n{text}\n' for unit, text in units.items()}
    files["workload.h"] = (ROOT / "corpus" / "src" / "prelude.h").read_text() + header
    calls = [f"{unit}_run();\n" for unit in kernel_units]
    files["main.cpp"] = "".join(f"void {call}" for call in calls) + f"int main() {{\n{''.join(calls)}}}\n"
    return files


def generate(shape: Shape) -> dict[str, str]:
    dice = random.Random(1)
    units, kernel_units, steps = {}, [], []
    shared = [f"shared_step{number}" for number in range(FUNCTIONS_PER_UNIT)]
    if shape.connected:
        units["shared"] = function_unit(dice, shared, SHARED_STATEMENTS)
    for group in (f"group{number:03}" for number in range(shape.groups)):
        functions = [f"{group}_step{number}" for number in range(FUNCTIONS_PER_UNIT)]
        units[f"{group}_steps"] = function_unit(
            dice, functions, shape.statements, "__noinline__ " if shape.one_body else ""
        )
        steps += functions
        for unit in (f"{group}_unit{number}" for number in range(shape.units)):
            calls_by_kernel = [
                dice.sample(functions, CALLS_PER_KERNEL)
                + ([dice.choice(shared)] if shape.connected else [])
                + (["whole_body"] if shape.one_body else [])
                for _ in range(shape.kernels)
            ]
            units[unit] = kernel_unit(unit, calls_by_kernel)
            kernel_units.append(unit)
    if shape.one_body:
        units["body"] = calling_unit("whole_body", steps)
    return source_files(units, TEMPLATES, kernel_units)


@dataclass(frozen=True)
class Workload:
    kernel_count: int
    clang: Path
    folder: Path
    objects: list[Path]

    def description(self) -> str:
        return f"{len(self.objects)} objects, {self.kernel_count} kernels, {TARGET}; {CORES} cores"

    def peer_command(self, output: Path) -> Command:
        return [self.clang, "-r", "--hip-link", "-no-hip-rt", *DEVICE_FLAGS, *self.objects, "-o", output]

    def relink_command(self, fatsaw: Path, output: Path) -> Command:
        """With the peer's own lld and optimisation level."""
        return [fatsaw, "relink", "--json", "-O2", "--llvm", self.clang.parent, *self.objects, "-o", output]

    def compile(self, path: Path) -> Path:
        """Compile an object under another name, so that an interrupted run leaves none half written."""
        source, partial = path.with_suffix(".hip"), path.with_suffix(".partial")
        measure([self.clang, *COMPILE_FLAGS, "-I", self.folder, "-c", source, "-o", partial])
        return partial

    def edited_object(self, path: Path) -> bytes:
        """What the object would be after an edit of its first kernel."""
        source = path.with_suffix(".hip")
        text = source.read_text()
        # The edit is made in place, because the compilation id depends on the source's path.
        try:
            source.write_text(text.replace("field[cell] = value;", "field[cell] = 2 * value;", 1))
            return self.compile(path).read_bytes()
        finally:
            source.write_text(text)

    def check(self, linked: Path) -> None:
        """Fail unless a plain host link of `linked` launches every kernel under the recording runtime."""
        recorder, program = self.folder / "librecorder.so", self.folder / "program"
        measure([ROOT / "tests" / "runtime" / "build", recorder])
        measure(["c++", self.folder / "main.cpp", linked, recorder, "-o", program])
        launched = {line for line in measure([program]).stdout.splitlines() if line.startswith("launch ")}
        if len(launched) != self.kernel_count:
            raise Failure(f"{linked} launched {len(launched)} of {self.kernel_count} kernels")


def prepare(shape: Shape, version: int, work: Path) -> Workload:
    return build(generate(shape), shape.kernel_count, version, work)


def build(files: dict[str, str], kernel_count: int, version: int, work: Path) -> Workload:
    """The compiled workload. Its folder is named after all that decides the objects."""
    clang = llvm_prefix(version) / "bin" / "clang++"
    identity = repr((files, COMPILE_FLAGS, measure([clang, "--version"]).stdout))
    folder = work / f"clang-{version}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    objects = [(folder / name).with_suffix(".o") for name in sorted(files) if name.endswith(".hip")]
    workload = Workload(kernel_count, clang, folder, objects)
    if missing := [path for path in objects if not path.exists()]:
        note(f"compiling {len(missing)} objects with clang {version}")
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(lambda path: workload.compile(path).rename(path), missing))
    return workload


def compile_unit(folder: Path, source: str, flag: str) -> bytes:
    """One small object from clang 22, for archives of many copies."""
    (folder / "unit.hip").write_text(source)
    flags: Command = [*COMPILE_FLAGS, "-std=c++17", flag, "-include", ROOT / "corpus" / "src" / "prelude.h"]
    measure([llvm_prefix(22) / "bin" / "clang++", *flags, "-c", "unit.hip"], cwd=folder)
    return (folder / "unit.o").read_bytes()
