"""Unpacks zip and tar archives, never outside a folder of their own."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from kerasda.data.storage import scratch_folder

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 200 * 10**9
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


def unpack(path: Path) -> Path:
    folder = scratch_folder()
    limit = min(MAX_UNPACKED_BYTES, shutil.disk_usage(folder).free)

    def check(size: int) -> None:
        if size > limit:
            raise ValueError(f"{path} unpacks to over {limit / 1e9:.0f} GB: unpack it yourself")

    try:
        if path.suffix.lower() == ".zip":
            # macOS writes UTF-8 names without saying so, and PowerShell writes backslashes.
            with zipfile.ZipFile(path, metadata_encoding="utf-8") as zipped:
                check(sum(member.file_size for member in zipped.infolist()))
                for entry in zipped.infolist():
                    entry.filename = entry.filename.replace("\\", "/")
                zipped.extractall(folder, zipped.infolist())
        else:
            with tarfile.open(path) as tarred:
                size = 0
                for member in tarred:
                    check(size := size + member.size)
                tarred.extractall(folder, filter="data")
    except UnicodeDecodeError as error:
        raise ValueError(f"The names in {path} are not UTF-8: unpack it yourself") from error
    except DAMAGE as error:
        raise ValueError(f"Cannot unpack {path}: {error}") from error
    return folder
