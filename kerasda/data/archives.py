"""Unpacks zip and tar archives, never outside a folder of their own."""

import errno
import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from kerasda.data.storage import scratch_folder, temporary_space

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 200 * 10**9
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


def unpack(path: Path) -> Path:
    folder = scratch_folder()
    free = shutil.disk_usage(folder).free

    def check(size: int) -> None:
        if size > MAX_UNPACKED_BYTES:
            limit = MAX_UNPACKED_BYTES / 1e9
            raise ValueError(f"{path} unpacks to over {limit:.0f} GB: unpack it yourself")
        if size > free:
            raise OSError(errno.ENOSPC, f"{path} needs over {size / 1e9:.1f} GB")

    try:
        with temporary_space():
            if path.suffix.lower() == ".zip":
                with _open_zip(path) as zipped:
                    check(sum(member.file_size for member in zipped.infolist()))
                    for entry in zipped.infolist():  # PowerShell writes backslashes.
                        entry.filename = entry.filename.replace("\\", "/")
                    zipped.extractall(folder, zipped.infolist())
            elif not hasattr(tarfile, "data_filter"):
                raise ValueError(
                    f"Unpacking {path} safely needs Python 3.11.4 or later: unpack it yourself"
                )
            else:
                with tarfile.open(path) as tarred:
                    size = 0
                    for member in tarred:
                        check(size := size + member.size)
                    tarred.extractall(folder, filter="data")
    except DAMAGE as error:
        raise ValueError(f"Cannot unpack {path}: {error}") from error
    return folder


def _open_zip(path: Path) -> zipfile.ZipFile:
    """Without saying so, macOS writes names in UTF-8 and Windows Explorer in a DOS code page."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path, metadata_encoding="cp850")
