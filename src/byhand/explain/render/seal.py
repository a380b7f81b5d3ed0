"""Tell a workbook or JSON file that is just as `explain` wrote it from one with work in it."""

import io
import zipfile
import zlib

MARK = b"written by byhand"
CLOSING = len(b', "checksum": "00000000"}')


def sealed(form: str, content: bytes) -> bytes:
    if form == ".json":
        return content[:-1] + b', "checksum": "%08x"}' % zlib.crc32(content[:-1])
    if form == ".xlsx":  # a spreadsheet that saves the file drops the archive's comment
        with zipfile.ZipFile(file := io.BytesIO(content), "a") as archive:
            archive.comment = MARK
        return file.getvalue()
    return content


def is_sealed(form: str, content: bytes) -> bool:
    if form == ".json":
        return sealed(form, content[:-CLOSING] + b"}") == content
    return form != ".xlsx" or content.endswith(MARK)
