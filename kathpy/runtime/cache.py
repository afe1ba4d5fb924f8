"""The disk cache: a folder of built files for each key, with their checksums.

An entry is written aside and renamed into place, so readers see all of it or none. One that fails its
checksums is a miss. The cache is only ever an aid: when it cannot be used, kernels are built afresh.
Since its files are run as code, a folder that someone else could have written to is not read.
"""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import time
from collections.abc import Callable

from kathpy.errors import UsageError
from kathpy.runtime.settings import flag

_CHECKSUMS = "checksums"
# Grows by a byte for each block stored, so that no process has to walk the cache to know its size.
_LEDGER = "kathpy-usage"
_BLOCK = 4096
_UNFINISHED = ".part"
_DEFAULT_CAP_MB = 1024


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def compiler_hash() -> str:
    """Changes with any of kathpy's source. Every process reads it all, so file objects would be too slow."""
    total, folders = hashlib.sha256(), [os.path.dirname(os.path.dirname(__file__))]
    for folder in folders:
        for name in sorted(os.listdir(folder)):
            path = folder + os.sep + name
            if name.endswith((".py", ".pyc")):
                file = os.open(path, os.O_RDONLY)
                while data := os.read(file, 1 << 16):
                    total.update(data)
                os.close(file)
            elif name != "__pycache__" and os.path.isdir(path):
                folders.append(path)
    return total.hexdigest()


def location() -> str:
    if chosen := os.environ.get("KATHPY_CACHE_DIR"):
        return os.path.abspath(chosen)
    parents = ["TRITON_CACHE_DIR", "XDG_CACHE_HOME", *(["LOCALAPPDATA"] if sys.platform == "win32" else [])]
    parent = next(filter(None, map(os.environ.get, parents)), None) or os.path.expanduser("~/.cache")
    return os.path.abspath(os.path.join(parent, "kathpy"))


def is_disabled() -> bool:
    return flag("KATHPY_DISABLE_CACHE", "TRITON_DISABLE_CACHE", "TRITON_ALWAYS_COMPILE")


def _cap() -> int:
    text = os.environ.get("KATHPY_CACHE_MAX_MB") or str(_DEFAULT_CAP_MB)
    if not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"KATHPY_CACHE_MAX_MB is {text!r}", hint="give a number of megabytes")
    return int(float(text) * 2**20)


@functools.cache
def _warn_once(message: str) -> None:
    print(f"kathpy: warning: {message}", file=sys.stderr)


def _is_private(status: os.stat_result) -> bool:
    """Windows has no modes to judge by. A user's profile is private, and any other folder is the user's choice."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _exposed(folder: str) -> str | None:
    """The folder, or the one above it, through which another user could change what is in it."""
    folder = os.path.realpath(folder)
    if not _is_private(os.stat(folder)):
        return folder
    while sys.platform != "win32" and folder != (parent := os.path.dirname(folder)):
        folder, status = parent, os.stat(parent)
        if status.st_mode & stat.S_IWOTH and not status.st_mode & stat.S_ISVTX:
            return folder
    return None


def _usable_location() -> str | None:
    if is_disabled():
        return None
    root = location()
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        exposed = _exposed(root)
    except OSError as error:
        _warn_once(f"cannot use the cache in {root}: {error.strerror}; set KATHPY_CACHE_DIR to another folder")
        return None
    if exposed:
        _warn_once(f"not using the cache in {root}, because another user can write to {exposed}; "
                   "run chmod go-w on it, or set KATHPY_CACHE_DIR to a folder of your own")
    return None if exposed else root


def _checksums(key: str, files: dict[str, bytes]) -> bytes:
    lines = [key, *(f"{hashlib.sha256(files[name]).hexdigest()} {name}" for name in sorted(files)), ""]
    return "\n".join(lines).encode()


def _remove(path: str) -> None:
    """As far as it can be: another process may be removing it too, or the cache may be read-only."""
    import shutil  # slow to import, and a launch from the cache removes nothing

    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(path)


def folder_name(name: str, key: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in name[:80]) + "-" + key[:32]


class Entry:
    """The place of one key. `folder` is None when there is no cache to use."""

    def __init__(self, name: str, key: str) -> None:
        self.key = key
        root = _usable_location()
        self.folder = root and os.path.join(root, folder_name(name, key))

    def fetch(self, build: Callable[[], dict[str, bytes]]) -> tuple[dict[str, bytes], str | None]:
        """The files, built if they have to be, and the folder that holds them if one does."""
        files = self.read()
        if files is not None:
            return files, self.folder
        files = build()
        return files, self.folder if files and self.write(files) else None

    def read(self) -> dict[str, bytes] | None:
        if self.folder is None:
            return None
        files = {}
        try:
            if not _is_private(os.lstat(self.folder)):
                return None
            for found in list(os.scandir(self.folder)):
                if not found.is_file(follow_symlinks=False) or not _is_private(found.stat()):
                    return None
                with open(found.path, "rb", buffering=0) as file:
                    files[found.name] = file.read()
        except OSError:
            return None
        if files.pop(_CHECKSUMS, None) != _checksums(self.key, files):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.folder)  # the least recently used go first
        return files

    def write(self, files: dict[str, bytes]) -> bool:
        """Whether `folder` now holds exactly these files."""
        if self.folder is None:
            return False
        root, cap = os.path.dirname(self.folder), _cap()
        aside = f"{self.folder}.{os.urandom(6).hex()}{_UNFINISHED}"
        try:
            os.mkdir(aside, 0o700)
            for name, data in {**files, _CHECKSUMS: _checksums(self.key, files)}.items():
                with open(os.open(os.path.join(aside, name), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.write(data)
            if os.path.lexists(self.folder) and self.read() is None:
                _remove(self.folder)
            _account(root, _blocks(aside), cap)
            os.rename(aside, self.folder)
            return True
        except OSError as error:
            winner = self.read()  # of a race between processes
            if winner is None:
                _warn_once(f"cannot write to the cache in {root}: {error.strerror}; kernels are compiled each time")
            return winner == files
        finally:
            if os.path.exists(aside):
                _remove(aside)


def _blocks(folder: str) -> int:
    try:
        return 1 + sum(-(-found.stat().st_size // _BLOCK) for found in list(os.scandir(folder)))
    except OSError:
        return 0


def _entries(root: str) -> list[tuple[float, int, str]]:
    """The last use, blocks and path of each entry, finished or not, oldest first. Other files are not ours."""
    entries = []
    for name in os.listdir(root) if os.path.isdir(root) else ():
        path, key = os.path.join(root, name), name.rpartition("-")[2].partition(".")[0]
        try:
            if len(key) == 32 and not key.strip("0123456789abcdef") and os.path.isdir(path):
                entries.append((os.stat(path).st_mtime, _blocks(path), path))
        except OSError:
            continue
    return sorted(entries)


def _account(root: str, blocks: int, cap: int) -> None:
    """Record a new entry. Past the cap, drop old ones until a fifth of the room is free."""
    with open(os.open(os.path.join(root, _LEDGER), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", 0) as ledger:
        ledger.write(b"." * blocks)
        if ledger.tell() * _BLOCK <= cap:
            return
        entries = _entries(root)
        total = sum(size for _, size, _ in entries)
        for used, size, path in entries:
            being_written = path.endswith(_UNFINISHED) and time.time() - used < 600
            if total * _BLOCK > cap * 0.8 and not being_written:
                _remove(path)
                total -= size
        ledger.truncate(total)


def main(argv: list[str]) -> int:
    """The `kathpy cache` command."""
    if argv not in ([], ["clear"]):
        raise UsageError(f"unknown arguments to cache: {' '.join(argv)}",
                         hint="use `kathpy cache` or `kathpy cache clear`")
    root = location()
    entries = _entries(root)
    if argv:
        for path in [*(path for _, _, path in entries), os.path.join(root, _LEDGER)]:
            _remove(path)
        left = len(_entries(root))
        print(f"removed {len(entries) - left} entries from {root}" + (f"; {left} could not be removed" if left else ""))
        return 1 if left else 0
    kernels: dict[str, list[int]] = {}
    for _, size, path in entries:
        if not path.endswith(_UNFINISHED):
            kernels.setdefault(os.path.basename(path).rpartition("-")[0], []).append(size)
    megabytes = sum(size for _, size, _ in entries) * _BLOCK / 2**20
    print(f"folder: {root}{' (disabled)' if is_disabled() else ''}")
    print(f"entries: {sum(map(len, kernels.values()))}, using {megabytes:.1f} of {_cap() / 2**20:g} MB")
    for name, sizes in sorted(kernels.items()):
        print(f"  {name}: {len(sizes)} ({sum(sizes) * _BLOCK // 1024} kB)")
    return 0
