"""The caches in memory and on disk, and what happens when the disk's cannot be trusted or used."""

import errno
import os
import sys
import types

import pytest

import kathpy
import kathpy.language as tl
from kathpy.runtime import cache
from tests.runtime import kernels
from tests.runtime.kernels import doubled, floats, twice_each
from tests.support.stand_in import python

LAUNCH = "from tests.runtime.kernels import *; assert doubled(add, 19) == twice_each(19)"
FROM_THE_CACHE = LAUNCH + "; import sys; assert 'kathpy.backends.machine' not in sys.modules"
SCALE = tl.constexpr(2)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="about fork, or the modes of files")
settings = types.ModuleType("settings")
settings.SHIFT = tl.constexpr(0)
FACTOR = 1


def launch_afresh():
    """As a new process would: nothing is remembered but the disk."""
    assert doubled(kathpy.jit(kernels.add.fn), 19) == twice_each(19)


def test_the_disk_serves_a_second_function(cache_dir, builds):
    launch_afresh()
    launch_afresh()
    assert builds == ["add"]


def test_a_second_process_imports_no_back_end(cache_dir):
    python("-c", LAUNCH)
    python("-c", FROM_THE_CACHE)


def test_where_the_cache_is(tmp_path, monkeypatch):
    variables = ["KATHPY_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME"]
    for name in variables:
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in variables:
        assert cache.location() == str(tmp_path / name / ("" if name == "KATHPY_CACHE_DIR" else "kathpy"))
        monkeypatch.delenv(name)
    home = os.environ["LOCALAPPDATA"] if sys.platform == "win32" else os.path.expanduser("~/.cache")
    assert cache.location() == os.path.join(home, "kathpy")


@pytest.mark.parametrize("variable", ["KATHPY_DISABLE_CACHE", "TRITON_DISABLE_CACHE", "TRITON_ALWAYS_COMPILE"])
def test_the_cache_can_be_switched_off(cache_dir, builds, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    launch_afresh()
    launch_afresh()
    assert len(builds) == 2 and not cache_dir.exists()


def test_the_key_covers_options_target_and_compiler(monkeypatch):
    def key(**options):
        x = floats([0])
        return kathpy.jit(kernels.add.fn).warmup(x, x, x, 5, grid=(1,), **options).hash

    keys = [key(), key(enable_fp_fusion=False), key(debug=True)]
    monkeypatch.setenv("KATHPY_TARGET", "interpreter")
    keys.append(key())
    monkeypatch.setenv("KATHPY_TARGET", "x86-64")
    keys.append(key())
    monkeypatch.setattr(cache, "compiler_hash", lambda: "another release")
    assert len({*keys, key()}) == 6


def test_rebinding_anything_that_was_read_recompiles(monkeypatch):
    offset = tl.constexpr(0)

    @kathpy.constexpr_function
    def factor():
        return FACTOR

    @kathpy.jit
    def helper(x):
        return x * SCALE * factor() + settings.SHIFT + offset

    @kathpy.jit
    def kernel(out):
        tl.store(out, helper(1))

    def result():
        out = floats([0])
        for _ in range(3):  # the last takes the fast path
            kernel[(1,)](out)
        return out[0]

    assert result() == 2
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(3))
    assert result() == 3
    monkeypatch.setitem(globals(), "FACTOR", 2)
    assert result() == 6
    monkeypatch.setattr(settings, "SHIFT", tl.constexpr(10))
    assert result() == 16
    key, offset = kernel.cache_key, tl.constexpr(100)
    assert result() == 116 and kernel.cache_key != key
    helper._unsafe_update_src(helper.src.replace("+ offset", "- offset"))
    assert result() == -84


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b""), lambda path: path.unlink(),
                                    lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
                                    pytest.param(lambda path: path.chmod(0o666), marks=posix_only)])
@pytest.mark.parametrize("name", ["a.so", "checksums"])
def test_a_damaged_entry_is_rebuilt(cache_dir, damage, name):
    entry = cache.Entry("kernel", cache.digest(1))
    entry.fetch(lambda: {"a.so": b"old"})
    damage(next(cache_dir.glob(f"*/{name}")))
    assert entry.fetch(lambda: {"a.so": b"new"}) == ({"a.so": b"new"}, entry.folder)
    assert entry.read() == {"a.so": b"new"}


def test_damaged_code_is_never_loaded(cache_dir):
    python("-c", LAUNCH)
    for library in cache_dir.glob("*/*.image"):
        library.write_bytes(library.read_bytes()[:600])
    python("-c", LAUNCH)
    python("-c", FROM_THE_CACHE)


@posix_only
def test_eight_processes_fill_one_cache(cache_dir):
    python("-c", """if True:
        import os
        from tests.runtime.kernels import *
        import kathpy.frontend.kernel, kathpy.runtime.executors.native, kathpy.driver.cpu
        children = []
        for _ in range(8):
            children.append(os.fork())
            if not children[-1]:
                os._exit(doubled(add, 19) != twice_each(19))
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 8""", KATHPY_VERIFY=0)
    assert sorted(path.name.partition("-")[0] for path in cache_dir.iterdir()) == ["add", "kathpy", "submit"]
    python("-c", FROM_THE_CACHE, KATHPY_VERIFY=0)


def test_a_kill_in_the_middle_of_a_write_leaves_no_entry(cache_dir):
    python("-c", "import os; os.rename = lambda *paths: os._exit(9)\n" + LAUNCH, status=9)
    assert [path.suffix for path in cache_dir.glob("add-*")] == [".part"]
    python("-c", LAUNCH)
    python("-m", "kathpy", "cache", "clear")
    assert not list(cache_dir.iterdir())


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_cache_costs_one_warning(cache_dir, monkeypatch, capsys, code):
    real_open = os.open

    def failing_open(path, flags, *rest, **keywords):
        if str(path).startswith(str(cache_dir)) and flags & os.O_WRONLY:
            raise OSError(code, os.strerror(code))
        return real_open(path, flags, *rest, **keywords)

    monkeypatch.setattr(os, "open", failing_open)
    launch_afresh()
    launch_afresh()
    assert capsys.readouterr().err.count(os.strerror(code)) == 1
    assert not list(cache_dir.iterdir())


def test_a_cache_that_cannot_be_made_costs_a_warning(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KATHPY_CACHE_DIR", str(tmp_path / "file" / "cache"))
    launch_afresh()
    assert "set KATHPY_CACHE_DIR" in capsys.readouterr().err


@posix_only
@pytest.mark.parametrize("expose", [lambda root: root.chmod(0o777), lambda root: root.chmod(0o770),
                                    lambda root: root.parent.chmod(0o777)])
def test_a_cache_that_others_can_write_is_not_read(cache_dir, builds, capsys, expose):
    launch_afresh()
    expose(cache_dir)
    launch_afresh()
    assert len(builds) == 2 and "another user can write" in capsys.readouterr().err


@posix_only
def test_a_cache_that_another_user_owns_is_not_read(cache_dir, monkeypatch):
    entry = cache.Entry("kernel", cache.digest(1))
    entry.fetch(lambda: {"a.so": b"theirs"})
    if os.geteuid() == 0:
        os.chown(cache_dir, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert cache.Entry("kernel", cache.digest(1)).fetch(lambda: {"a.so": b"ours"}) == ({"a.so": b"ours"}, None)


def test_the_least_recently_used_entries_go_at_the_cap(cache_dir, monkeypatch):
    monkeypatch.setenv("KATHPY_CACHE_MAX_MB", "1")
    entries = [cache.Entry("kernel", cache.digest(number)) for number in range(40)]
    for age, entry in enumerate(entries):
        entry.fetch(lambda: {"a.so": bytes(100_000)})
        os.utime(entry.folder, (age, age))
        assert entries[0].read() is not None
        assert sum(path.stat().st_size for path in cache_dir.rglob("*")) <= 2**20
    assert entries[1].read() is None and entries[-1].read() is not None


def test_the_cache_command_shows_and_clears_only_what_is_ours(cache_dir):
    launch_afresh()
    (cache_dir / "notes").mkdir()
    shown = python("-m", "kathpy", "cache").stdout
    assert str(cache_dir) in shown and "add: 1" in shown
    python("-m", "kathpy", "cache", "clear")
    assert [path.name for path in cache_dir.iterdir()] == ["notes"]
    assert "entries: 0" in python("-m", "kathpy", "cache").stdout
    assert "cache clear" in python("-m", "kathpy", "cache", "purge", status=2).stderr
