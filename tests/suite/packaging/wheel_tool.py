"""Makes and judges wheels with Python's own zipfile, csv and hashlib.

make FOLDER WHEEL [QUIRK...]   packs the folder, with metadata and a RECORD
record FOLDER                  fails unless each RECORD below the folder is true
entries WHEEL                  prints what an edit must keep of each entry
"""

import base64
import csv
import hashlib
import io
import struct
import sys
import zipfile
from pathlib import Path

INFO = "demo-1.0.dist-info"


def row(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return [name, f"sha256={digest}", str(len(data))]


def record_of(files, name, line_end):
    text = io.StringIO()
    rows = [row(*file) for file in files.items()] + [[name, "", ""]]
    csv.writer(text, lineterminator=line_end).writerows(rows)
    return text.getvalue().encode()


def make(folder, wheel, *quirks):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    line_end = "\r\n" if "crlf" in quirks else "\n"
    if "vendored" in quirks:
        inner = {"libk.so": files["demo/libk.so"]}
        files["demo/k-2.dist-info/RECORD"] = record_of(inner, "k-2.dist-info/RECORD", line_end)
    files[f"{INFO}/METADATA"] = b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"
    files[f"{INFO}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n"
    if "signed" in quirks:
        files[f"{INFO}/RECORD.jws"] = b"{}"
    # The RECORD comes before the files that it lists.
    files = {f"{INFO}/RECORD": record_of(files, f"{INFO}/RECORD", line_end), **files}
    if "zip64" in quirks:
        zipfile.ZIP64_LIMIT = zipfile.ZIP_FILECOUNT_LIMIT = 1

    with zipfile.ZipFile(wheel, "w") as archive:
        archive.comment = b"a comment"
        for index, (name, data) in enumerate(files.items()):
            entry = zipfile.ZipInfo(name, (2001, 2, 3, 4, 5, 2 * index))
            entry.external_attr = (0o100755 if name.endswith(".so") else 0o100640) << 16
            entry.extra = struct.pack("<HHBI", 0x5455, 5, 1, 1_000_000_000 + index)
            method = zipfile.ZIP_STORED if "stored" in name else zipfile.ZIP_DEFLATED
            # At level 0, an entry that is deflated again gets another size.
            archive.writestr(entry, data, method, 0)


def record(folder):
    checked = 0
    for path in Path(folder).rglob("*.dist-info/RECORD"):
        for fields in csv.reader(path.open(newline="", encoding="utf-8")):
            data = (path.parent.parent / fields[0]).read_bytes()
            if fields[1]:
                assert fields == row(fields[0], data), f"{path}: {fields}"
                checked += 1
    assert checked > 0


def entries(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert archive.testzip() is None
        print(archive.comment)
        for it in archive.infolist():
            time = it.extra[it.extra.index(b"UT") :][:9].hex()
            is_edited = it.filename.endswith((".so", "RECORD"))
            stored = "" if is_edited else (it.CRC, it.compress_size)
            print(ascii(it.filename), it.date_time, time, it.external_attr, it.compress_type, stored)


{"make": make, "record": record, "entries": entries}[sys.argv[1]](*sys.argv[2:])
