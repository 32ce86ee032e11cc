"""Relinks of generated C whose kernels share assert helpers, constant parameters and function tables."""

import argparse
import random

from . import device_code, harness, relinks, workload

CLANG_VERSION = 19
PEER, ONE_LINK = f"clang {CLANG_VERSION} -r", "fatsaw, --split none"
CPU_LIMIT, SIZE_LIMIT = 2.0, 1.5

# The proportions imitate a physics code in C. The helpers together cost about as much as an average
# file, so that a copy for each file would be expensive. About a quarter of the work is behind the
# function tables, and so cannot be split.
DEFAULT_FILES = 88
KERNELS_PER_FILE = 2
FUNCTIONS_PER_KERNEL = 2
STATEMENTS_PER_FUNCTION = (10, 34)
STATEMENTS_PER_ASSERTION = 6
FILES_PER_TABLE_USER = 8
FILES_PER_TABLE_ENTRY = 4
STATEMENTS_PER_TABLE_ENTRY = 56
TABLES = 3
REPORTS = ["report_cell", "report_neighbours", "report_parameters"]
VALUES_PER_REPORT = 6
PARAMETER_STRUCTS = ["grid", "material", "solver"]
PARAMETERS_PER_STRUCT = 16

HEADER = f"""
struct parameters {{
  double values[{PARAMETERS_PER_STRUCT}];
  int limit;
}};
extern __constant__ struct parameters {", ".join(PARAMETER_STRUCTS)};

typedef double step_function(const double *field, int cell, double value);

__device__ void log_text(const char *text);
__device__ void log_number(double number);
__device__ void assert_failed(const char *condition, int line, const double *field, int cell);

#define ASSERT(condition) \\
  if (!(condition)) assert_failed(#condition, __LINE__, field, cell)
"""

LOG_UNIT = """
__device__ char log_buffer[4096];
__device__ unsigned log_length;

static __device__ void log_character(char character) {
  log_buffer[__atomic_fetch_add(&log_length, 1, __ATOMIC_RELAXED) % sizeof log_buffer] = character;
}

__noinline__ __device__ void log_text(const char *text) {
  while (*text) log_character(*text++);
}

__noinline__ __device__ void log_number(double number) {
  if (number < 0) log_character('-'), number = -number;
  int exponent = 0;
  for (; number >= 10 && exponent < 99; ++exponent) number /= 10;
  for (int place = 0; place < 8; ++place, number = 10 * (number - (int)number))
    log_character('0' + (int)number);
  log_character('e'), log_character('0' + exponent / 10), log_character('0' + exponent % 10);
}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--files",
        type=harness.positive,
        default=DEFAULT_FILES,
        help=f"files with kernels (default: {DEFAULT_FILES})",
    )
    parser.add_argument("--prepare", action="store_true", help="only compile the workload")


def parameter(dice: random.Random) -> str:
    return f"{dice.choice(PARAMETER_STRUCTS)}.values[{dice.randrange(PARAMETERS_PER_STRUCT)}]"


def arithmetic(dice: random.Random, position: int) -> str:
    """A division or a loop, equally often."""
    factor, reach = parameter(dice), dice.randint(1, 63)
    if dice.randrange(2):
        return f"value = {factor} * value + field[cell + {reach}] / ({position} + value);"
    return f"for (int n = 0; n < cell % {reach + 1}; ++n) value += {factor} * field[n];"


def statement(dice: random.Random, position: int) -> str:
    """Every function starts with an assertion, so that every kernel reaches the helpers."""
    if position % STATEMENTS_PER_ASSERTION == 1:
        return f"ASSERT(cell + {position} < grid.limit && value < {parameter(dice)});"
    return arithmetic(dice, position)


def report_statement(dice: random.Random, position: int) -> str:
    logged = f'log_text("quantity {dice.randrange(1000)}"), log_number(value);'
    return f"{arithmetic(dice, position)} if (value > {parameter(dice)}) {logged}"


def helper_units(dice: random.Random) -> dict[str, str]:
    """What every kernel reaches: the parameters, the assert handler, and the reports that it writes."""
    units = {
        "parameters": f"__constant__ struct parameters {', '.join(PARAMETER_STRUCTS)};",
        "log": LOG_UNIT,
    }
    for report in REPORTS:
        units[report] = workload.function_unit(
            dice, [report], VALUES_PER_REPORT, "__noinline__ ", report_statement
        )
    handler = [
        *(f"{workload.signature(report)};" for report in REPORTS),
        "__noinline__ __device__ void",
        "assert_failed(const char *condition, int line, const double *field, int cell) {",
        "  log_text(condition), log_number(line);",
        *(f"  log_number({report}(field, cell, field[cell]));" for report in REPORTS),
        "}",
    ]
    return units | {"assert": "\n".join(handler)}


def table_units(dice: random.Random, table: str, entry_count: int) -> dict[str, str]:
    """A file for each entry, and one with the table and the function `through_TABLE` that calls them."""
    entries = [f"{table}_entry{number}" for number in range(entry_count)]
    units = {
        entry: workload.function_unit(dice, [entry], STATEMENTS_PER_TABLE_ENTRY, make_statement=statement)
        for entry in entries
    }
    dispatcher = [
        *(f"{workload.signature(entry)};" for entry in entries),
        f"__device__ step_function *{table}[] = {{{', '.join(entries)}}};",
        f"{workload.signature(f'through_{table}')} {{",
        f"  return {table}[(cell + solver.limit) % {entry_count}](field, cell, value);",
        "}",
    ]
    return units | {table: "\n".join(dispatcher)}


def kernel_unit(dice: random.Random, unit: str, table: str | None) -> str:
    parts, calls_by_kernel = [], []
    for kernel in range(KERNELS_PER_FILE):
        functions = [f"{unit}_step{kernel}_{number}" for number in range(FUNCTIONS_PER_KERNEL)]
        statements = dice.randint(*STATEMENTS_PER_FUNCTION)
        parts.append(workload.function_unit(dice, functions, statements, make_statement=statement))
        calls_by_kernel.append([*functions, f"through_{table}"] if table else functions)
    return "\n".join([*parts, workload.kernel_unit(unit, calls_by_kernel)])


def generate(file_count: int) -> dict[str, str]:
    """Files named `plain*` have kernels that use no table, and there is always one."""
    dice = random.Random(1)
    units = helper_units(dice)
    tables = [f"table{number}" for number in range(TABLES)]
    for table in tables:
        units |= table_units(dice, table, max(2, file_count // FILES_PER_TABLE_ENTRY // TABLES))

    kernel_units = {}
    for number in range(1, file_count + 1):
        uses_table = number % FILES_PER_TABLE_USER == 0
        unit = f"{'tabled' if uses_table else 'plain'}{number:03}"
        kernel_units[unit] = kernel_unit(dice, unit, tables[number % TABLES] if uses_table else None)
    return workload.source_files(units | kernel_units, HEADER, list(kernel_units))


def run(arguments: argparse.Namespace) -> None:
    kernel_count = arguments.files * KERNELS_PER_FILE
    library = workload.build(generate(arguments.files), kernel_count, CLANG_VERSION, arguments.work)
    if arguments.prepare:
        return
    fatsaw = harness.find_fatsaw(arguments.fatsaw)

    peer_output = library.folder / "by-clang.o"
    our_output, one_link_output = library.folder / "by-fatsaw.a", library.folder / "one-link.a"
    victim = next(path for path in library.objects if path.name.startswith("plain"))
    edit = relinks.Edit("a kernel without a table", victim, library.edited_object(victim))
    ours = relinks.CachedRelinks(library.relink_command(fatsaw, our_output), our_output, [edit])
    sides = {
        PEER: harness.runner(library.peer_command(peer_output)),
        relinks.COLD: ours.run_round,
        ONE_LINK: harness.runner([*library.relink_command(fatsaw, one_link_output), "--split", "none"]),
    }
    runs = harness.alternate(sides, arguments.pairs)

    library.check(our_output)
    their_code, our_code = device_code.read(peer_output), device_code.read(our_output)
    device_code.check_names(their_code, our_code)

    cpu = harness.cpu_ratio(runs[relinks.COLD], runs[ONE_LINK])
    size = our_code.size_beside(device_code.read(one_link_output))
    print(f"{library.description()}; medians of {arguments.pairs} pairs")
    ours.print_results(PEER, runs)
    print(f"CPU time beside --split none: {cpu:.2f}x (limit: {CPU_LIMIT}x)")
    print(f"device code size beside --split none: {size} (limit: {SIZE_LIMIT}x)")
    device_code.print_resource_differences(their_code, our_code)
