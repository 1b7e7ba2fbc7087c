"""The ZIP archive around an Office file, checked before a parser unpacks it."""

import io
import zipfile

from cragway.config.errors import InvalidInputError

MAX_UNPACKED_BYTES = 500_000_000
MAX_PARTS = 20_000
# Office's XML shrinks 5 to 50 times, and a bomb about 1,000 times. Small parts may do as they like.
MAX_RATIO, MAX_DENSE_BYTES = 200, 20_000_000
CHUNK_BYTES = 1 << 20


def checked_archive(data: bytes, max_tags: int) -> io.BytesIO:
    file = io.BytesIO(data)
    if not zipfile.is_zipfile(file):
        raise InvalidInputError("not an Office file, or protected by a password")
    with zipfile.ZipFile(file) as archive:
        _check_sizes(archive.infolist())
        tags = 0
        for part in archive.infolist():
            # ZipFile inflates all that a part holds before it cuts that to the stated size.
            left, part.file_size = part.file_size, part.file_size + 1
            with archive.open(part) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    left, tags = left - len(chunk), tags + chunk.count(b"<")
                    if tags > max_tags:
                        raise InvalidInputError(f"over the limit of {max_tags:,} tags; split it")
            if left:
                raise InvalidInputError("damaged: a part is not of the size that it states")
    return file


def _check_sizes(parts: list[zipfile.ZipInfo]) -> None:
    if len(parts) > MAX_PARTS:
        raise InvalidInputError(f"{len(parts):,} parts; the limit is {MAX_PARTS:,}")
    if any(p.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for p in parts):
        raise InvalidInputError("not an Office file: it is packed by another method")
    if (size := sum(part.file_size for part in parts)) > MAX_UNPACKED_BYTES:
        raise InvalidInputError(f"unpacks to {size:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}")
    dense = sum(p.file_size for p in parts if p.file_size > p.compress_size * MAX_RATIO)
    if dense > MAX_DENSE_BYTES:
        raise InvalidInputError(
            f"{dense:,} bytes of it are packed over {MAX_RATIO} to 1, as in a ZIP bomb; "
            f"the limit is {MAX_DENSE_BYTES:,}"
        )
