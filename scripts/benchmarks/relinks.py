"""What `relink --json` reports, and rounds of relinks with a cache: cold, unchanged, and after edits."""

import hashlib
import heapq
import json
import shutil
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from . import device_code, harness
from .harness import Command, Failure, Run

COLD, UNCHANGED = "fatsaw, cold", "fatsaw, nothing changed"
LARGE_NODE_CORES = 64


@dataclass(frozen=True)
class Report:
    images: int
    pieces: int
    # This has one time for each piece that did not come from the cache.
    compile_seconds: list[float]
    link_seconds: float

    @staticmethod
    def of(run: Run) -> "Report":
        report = json.loads(run.stdout)
        if "pieces" not in report:
            raise Failure("this fatsaw is too old: it reports no pieces")
        compiled = [piece["seconds"] for piece in report["pieces"] if not piece["cached"]]
        return Report(report["images"], len(report["pieces"]), compiled, report["link_seconds"])

    @property
    def compiled(self) -> int:
        return len(self.compile_seconds)

    def description(self) -> str:
        return f"{harness.counted(self.pieces, 'piece')} in {harness.counted(self.images, 'image')}"


def check_nothing_cached(run: Run) -> None:
    report = Report.of(run)
    if report.compiled != report.pieces:
        raise Failure(f"a cold relink compiled only {report.compiled} of {report.pieces} pieces")


def finishing_time(jobs: list[float], cores: int) -> float:
    """When the last job ends if each, largest first, takes the first core that is free."""
    free_at = [0.0] * cores
    for seconds in sorted(jobs, reverse=True):
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def print_large_node_estimate(cold: list[Run]) -> None:
    """Only the pieces are spread over more cores. All other work is assumed to take as long as here."""
    in_pieces, outside_pieces = [], []
    for run in cold:
        seconds = Report.of(run).compile_seconds
        in_pieces.append(finishing_time(seconds, LARGE_NODE_CORES))
        outside_pieces.append(max(0.0, run.seconds - finishing_time(seconds, harness.CORES)))

    inside, outside = statistics.median(in_pieces), statistics.median(outside_pieces)
    print(
        f"estimate, not a measurement, for a cold relink on {LARGE_NODE_CORES} cores: "
        f"{inside + outside:.2f} s ({inside:.2f} s for the measured pieces, {outside:.2f} s outside them)"
    )


@dataclass(frozen=True)
class Edit:
    """An input of the relink, and what the compiler made of it after its source was edited."""

    subject: str
    path: Path
    contents: bytes

    @property
    def label(self) -> str:
        return f"fatsaw, {self.subject} edited"


@dataclass
class CachedRelinks:
    """One side for `harness.alternate`. It keeps the warm runs that follow each cold one."""

    command: Command
    output: Path
    edits: list[Edit]
    warm: dict[str, list[Run]] = field(default_factory=dict)

    @property
    def cache(self) -> Path:
        return self.output.with_name("cache")

    def run_round(self) -> Run:
        """Return the cold run, and leave the output of the unedited library."""
        shutil.rmtree(self.cache, ignore_errors=True)
        cold = self.relink()
        check_nothing_cached(cold)
        cold_output, cold_images = self.output_digest(), self.image_digests()

        for edit in self.edits:
            self.warm.setdefault(edit.label, []).append(self.relink_edited(edit))
            if self.image_digests() == cold_images:
                raise Failure(f"the edit of {edit.subject} did not change the linked device code")

        unchanged = self.relink()
        if compiled := Report.of(unchanged).compiled:
            raise Failure(f"{compiled} pieces were compiled although nothing had changed")
        if self.output_digest() != cold_output:
            raise Failure("the output differs between a cold and a warm cache")
        self.warm.setdefault(UNCHANGED, []).append(unchanged)
        return cold

    def output_digest(self) -> bytes:
        """The output is not kept in memory, because Linux counts our peak into that of each child."""
        with self.output.open("rb") as output:
            return hashlib.file_digest(output, "sha256").digest()

    def image_digests(self) -> set[bytes]:
        return {hashlib.sha256(image).digest() for image in device_code.read_images(self.output)}

    def relink(self) -> Run:
        return harness.measure([*self.command, "--cache-dir", self.cache])

    def relink_edited(self, edit: Edit) -> Run:
        original = edit.path.read_bytes()
        try:
            edit.path.write_bytes(edit.contents)
            run = self.relink()
        finally:
            edit.path.write_bytes(original)

        report = Report.of(run)
        if report.compiled == 0:
            raise Failure(f"no piece was compiled after the edit of {edit.subject}")
        if report.compiled == report.pieces and report.pieces > 1:
            raise Failure(f"all {report.pieces} pieces were compiled after the edit of {edit.subject}")
        return run

    def print_results(self, peer: str, runs: dict[str, list[Run]]) -> None:
        """`runs` comes from `harness.alternate`, where this side has the name `COLD`."""
        harness.print_medians(runs | self.warm)
        for name, side in ({COLD: runs[COLD]} | self.warm).items():
            print(f"speed-up of {name}, over {peer}: {harness.speedup(runs[peer], side)}")
        print(Report.of(runs[COLD][0]).description())
        for edit in self.edits:
            compiled = Report.of(self.warm[edit.label][0]).compiled
            print(f"pieces compiled after the edit of {edit.subject}: {compiled}")
        print_large_node_estimate(runs[COLD])
