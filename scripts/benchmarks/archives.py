"""Large archives, made of renumbered copies of one real object."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

CUID = re.compile(rb"__hip_cuid_([0-9a-f]+)\0")


def copies(template: bytes, numbers: Iterable[dict[bytes, int]]) -> Iterator[bytes]:
    """Each copy has its own compilation id, and numbers in place of placeholders of the same length."""
    cuid = CUID.findall(template)[-1]
    for index, substitutions in enumerate(numbers):
        data = template.replace(cuid, b"%0*x" % (len(cuid), index))
        for placeholder, number in substitutions.items():
            data = data.replace(placeholder, b"%0*d" % (len(placeholder), number))
        yield data


def write(path: Path, members: Iterable[bytes]) -> Path:
    """Without an index."""
    with path.open("wb") as archive:
        archive.write(b"!<arch>\n")
        for index, data in enumerate(members):
            archive.write(f"{f'u{index}.o/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode())
            archive.write(data + b"\n" * (len(data) % 2))
    return path
