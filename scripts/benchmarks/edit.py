"""Relinks of a connected library beside clang -r: cold, after editing one kernel file, and unchanged."""

import argparse
import heapq
import itertools
import json
import shutil
import statistics
from dataclasses import replace

from . import harness, workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workload.add_arguments(parser)


def finishing_time(jobs: list[float], cores: int) -> float:
    """When the last job ends if each, largest first, takes the first core that is free."""
    free_at = [0.0] * cores
    for seconds in sorted(jobs, reverse=True):
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def run(arguments: argparse.Namespace) -> None:
    shape = replace(workload.Shape.from_arguments(arguments), connected=True)
    library = workload.prepare(shape, arguments.clang, arguments.work)
    if arguments.prepare:
        return
    fatsaw = harness.find_fatsaw(arguments.fatsaw)
    cache, output = library.folder / "cache", library.folder / "by-fatsaw.a"
    victim = next(path for path in library.objects if "_unit" in path.name)
    edits = itertools.count(2)

    def relink(expected_links: int | None) -> harness.Run:
        measured = harness.measure([*library.relink_command(fatsaw, output), "--cache-dir", cache])
        report = json.loads(measured.stdout)
        if report["links"] != (report["images"] if expected_links is None else expected_links):
            raise harness.Failure(f"{report['links']} of {report['images']} images were linked")
        return measured

    def after_edit() -> harness.Run:
        source, original = victim.with_name("edited.hip"), victim.read_bytes()
        text = victim.with_suffix(".hip").read_text()
        source.write_text(text.replace("field[cell] = value;", f"field[cell] = {next(edits)} * value;", 1))
        try:
            library.compile(source, victim)
            return relink(1)
        finally:
            victim.write_bytes(original)

    warm: dict[str, list[harness.Run]] = {"fatsaw, one file edited": [], "fatsaw, nothing changed": []}
    edited, unchanged = warm.values()

    def cold_then_warm() -> harness.Run:
        shutil.rmtree(cache, ignore_errors=True)
        cold = relink(None)
        edited.append(after_edit())
        unchanged.append(relink(0))
        return cold

    peer_command = library.peer_command(library.folder / "by-clang.o")
    sides = {f"clang {arguments.clang} -r": harness.runner(peer_command)}
    runs = harness.alternate(sides | {"fatsaw, cold": cold_then_warm}, arguments.pairs) | warm
    library.check(output)

    (_, peer), *ours = runs.items()
    print(f"{library.description()}; medians of {arguments.pairs} pairs")
    harness.print_medians(runs)
    for name, side in ours:
        print(f"speed-up of {name}: {harness.speedup(peer, side)}")
    reports = [json.loads(cold.stdout) for cold in runs["fatsaw, cold"]]
    estimates = [
        finishing_time([job["seconds"] for job in report["jobs"]], 64)
        + (report["seconds"] - report["link_seconds"])
        for report in reports
    ]
    print(f"images: {reports[0]['images']}")
    print(f"estimate for a cold relink on 64 cores, from the job times: {statistics.median(estimates):.2f} s")
