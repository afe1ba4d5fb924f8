"""A constant is the one that importing the file gives, or else an error that names the flag. Python is the judge."""

import os
import runpy
import sys
import types
from contextlib import nullcontext

import pytest

import kathpy
from kathpy.aot.source import effects, project
from tests.support.commands import write

FILES = {
    "settings": "BLOCK = 1\nSIZES = {'block': 1}\ndef set_block(n):\n    global BLOCK\n    BLOCK = n\n"
                "def block():\n    return BLOCK\n",
    "patch": "import settings\nsettings.BLOCK = 2\n",
    "early": "import settings\nBLOCK = settings.BLOCK\n",
    "by_call": "from settings import set_block as put\ndef main():\n    put(2)\nold = main()\n",
    "by_alias": "from settings import SIZES\nsizes = SIZES\nsizes['block'] = 2\n",
    "by_name": "import os, settings\nsetattr(settings, 'BLOCK', 2)\nos.environ['NOT_SET'] = '2'\n",
    "by_callback": "import settings\nlist(map(settings.set_block, [2]))\n",
    "by_module": "import hidden, settings\nhidden.configure(settings)\n",
    "early_size": "from settings import SIZES\nBLOCK = SIZES['block']\n",
    "early_setting": "import os\nBLOCK = int(os.getenv('NOT_SET', '1'))\n",
    "by_tl": "import triton.language as tl\ntl.minimum = tl.maximum\n",
    "outer": "import patch\n",
    "harmless": "import settings\ndef later():\n    settings.BLOCK = 2\nSIZES = {}\nSIZES['n'] = settings.block\n"
                "if __name__ == '__main__':\n    later()\n",
    "needy": "import no_such_package\n",
}
KERNEL = "\n@triton.jit\ndef k(x, V: tl.constexpr = VALUE):\n    tl.store(x, V)\n"
TUNED = "\n@triton.autotune(configs, key=[])\n@triton.jit\ndef k(x, V: tl.constexpr):\n    tl.store(x, V)\n"
CONFIGS = "configs = [triton.Config({'V': 1}), triton.Config({'V': 3})]\n"

# `hidden` is a package that Python has and the compiler cannot see. `hidden.two()` is 2.
FOLLOWED = [
    "import settings\nsettings.set_block(2)\nVALUE = settings.BLOCK",
    "from settings import set_block, block\nset_block(2)\nVALUE = block()",
    "import settings, patch\nVALUE = settings.BLOCK",
    "import settings\nsettings.BLOCK = 2\nVALUE = settings.block()",
    "import early, settings\nsettings.BLOCK = 2\nVALUE = early.BLOCK",
    "import settings\nsettings.BLOCK = 2\nimport early\nVALUE = early.BLOCK",
    "from settings import SIZES\nimport settings\nSIZES['block'] = 2\nVALUE = settings.SIZES['block']",
    "import os\nos.environ.setdefault('NOT_SET', '2')\nVALUE = int(os.getenv('NOT_SET', '1'))",
    "from os import environ\nenviron['NOT_SET'] = '2'\nVALUE = int(environ['NOT_SET'])",
    "import os\nos.environ.update(NOT_SET='2')\nVALUE = 2 if 'NOT_SET' in os.environ else 1",
    "import os, hidden\nos.environ['OTHER'] = hidden.NAME\nVALUE = int(os.getenv('NOT_SET', '1'))",
    "a = {'n': 1}\nb = a\nb['n'] = 2\nVALUE = a['n']",
    "a = {'n': 1}\nb = a\nb |= {'n': 2}\nVALUE = a['n']",
    "a = [1]\nb = a\nb *= 2\nVALUE = len(a)",
    "a = {'inner': [1]}\na['inner'].append(2)\nVALUE = len(a['inner'])",
    "a = [1]\nadd = a.append\nadd(2)\nVALUE = len(a)",
    "a = [1]\ndef f():\n    g(a)\ndef g(b):\n    b[0] = 2\nf()\nVALUE = a[0]",
    "def f(seen=[]):\n    seen.append(0)\n    return len(seen)\nf()\nVALUE = f()",
    "import functools\nN = 1\n@functools.cache\ndef f():\n    return N\nf()\nN = 2\nVALUE = f()",
    "i = 5\nfs = [lambda: i for i in (1, 2)]\nVALUE = fs[0]()",
    "VALUE = 1\nif (VALUE := 2):\n    pass",
    "class A:\n    N = 1\nB = A\nB.N += 1\nVALUE = A.N",
    "names = []\ndef note(f):\n    names.append(f)\n    return f\n@note\ndef f():\n    pass\nVALUE = len(names)",
    "def f():\n    try:\n        from triton.language import no\n    except ImportError:\n        return 2\n"
    "VALUE = f()",
    CONFIGS + "for config in configs:\n    config.kwargs['V'] *= 2" + TUNED,
    CONFIGS + TUNED + "configs[0].kwargs.update(V=2)",
    CONFIGS + "configs.reverse()" + TUNED,
    CONFIGS + "def tune(f):\n    return triton.autotune(configs, key=[])(f)\nVALUE = 5"
    + KERNEL.replace("\n@", "\n@tune\n@"),
    "VALUE = len([{'M': m, **{'N': n}} for m in (16, 32) for n in range(3) if m > 16 or n])",
    "def f(a, *rest, by=2, **named):\n    return by * sum((a, *rest)) + len(named)\nVALUE = f(1, 2, by=3, z=4)",
    "VALUE = 0\nfor i in range(9):\n    if i % 2:\n        continue\n    if i > 5:\n        break\n    VALUE += i",
    "n, x = 1, {}\nwhile n < 100:\n    n <<= 2\n    x[n] = f'{n:04x}-{n!r}'\nVALUE = len(x[256])",
    "def outer(k):\n    return lambda v: v * k\nVALUE = sorted([3, 1, 2], key=outer(-1))[0]",
    # Launch code, which leaves the values alone
    "import hidden\nsizes = {'n': 1}\nx = hidden.two(sizes['n'], len(sizes))\nprint(sizes, x)\nVALUE = sizes['n']",
    "import hidden\nsizes = [1]\nout = []\nfor n in sizes:\n    out.append(hidden.two(n))\nVALUE = sizes[0]",
    "import hidden\nsizes = [1]\ndef run(a, b):\n    b.append(hidden.two(*a))\nrun(sizes, [])\nVALUE = sizes[0]",
    "import hidden\nVALUE = 1\ndef main():\n    VALUE = hidden.two()\nmain()",
    "import hidden\nVALUE = 1\nif hidden.two():\n    VALUE = 1\n    other = 5",
    "import hidden, settings\nhidden.two(settings.BLOCK)\nVALUE = settings.BLOCK",
    "import hidden\n" + CONFIGS + TUNED + "def run(x):\n    hidden.two(lambda: k, len(configs))\nrun(hidden.two())",
]
UNKNOWN = [
    "try:\n    import no_such_package\n    VALUE = 1\nexcept ImportError:\n    VALUE = 2",
    "try:\n    import needy\n    VALUE = 1\nexcept ImportError:\n    VALUE = 2",
    "def f():\n    try:\n        import no_such_package\n    except ImportError:\n        return 2\n    return 1\n"
    "VALUE = f()",
    "VALUE = 1\ntry:\n    {}['n']\nexcept KeyError:\n    VALUE = 2",
    "import contextlib\nVALUE = 1\nwith contextlib.suppress(ImportError):\n    import no_such_package\n    VALUE = 2",
    "import hidden\nVALUE = 1\nwith hidden.manager() as VALUE:\n    pass",
    "import hidden\nVALUE = 1\nfor VALUE in hidden.many():\n    pass",
    "VALUE = 1\nmatch 2:\n    case VALUE:\n        pass",
    "VALUE = 1\nfrom hidden import *",
    "VALUE = 1\nglobals()['VALUE'] = 2",
    "VALUE = 1\nglobals().update(VALUE=2)",
    "VALUE = 1\nexec('VALUE = 2')",
    "import hidden\nVALUE = 1\ndef f():\n    global VALUE\n    VALUE = 2\nhidden.call(f)",
    "import hidden\nVALUE = 1\ndef f():\n    global VALUE\n    VALUE = 2\nif hidden.two():\n    f()",
    "import hidden\nVALUE = 1\nclass A(hidden.Base):\n    def go(self):\n        global VALUE\n        VALUE = 2\n"
    "A().go()",
    "import hidden, settings\nsettings.set_block(hidden.two())\nVALUE = settings.BLOCK",
    "import hidden\ndef f():\n    hidden.two()\n    import settings\n    settings.BLOCK = 2\nf()\n"
    "from settings import BLOCK as VALUE",
    "import hidden, settings\nif not hidden.two():\n    import patch\nVALUE = settings.BLOCK",
    "import settings\nsetattr(settings, 'BLOCK', 2)\nVALUE = settings.BLOCK",
    "import settings\nvars(settings)['BLOCK'] = 2\nVALUE = settings.BLOCK",
    "import settings\nsettings.__dict__.update(BLOCK=2)\nVALUE = settings.BLOCK",
    "import settings, sys\nsys.modules['settings'].BLOCK = 2\nVALUE = settings.BLOCK",
    "import settings, importlib\nimportlib.import_module('settings').set_block(2)\nVALUE = settings.BLOCK",
    "import settings, importlib\nimportlib.import_module('PATCH'.lower())\nVALUE = settings.BLOCK",
    "import settings, importlib\nfound = importlib.import_module('SETTINGS'.lower())\nsettings.BLOCK = 3\n"
    "found.BLOCK = 2\nVALUE = settings.BLOCK",
    "import settings, sys\nsys.modules.get('settings').BLOCK = 2\nVALUE = settings.BLOCK",
    "import hidden, settings\nhidden.configure(settings)\nVALUE = settings.BLOCK",
    "import hidden\na = {'n': 1}\nb = a\nb['n'] = hidden.two()\nVALUE = a['n']",
    "import hidden\na = {'n': 1}\nb = a if hidden.two() else {}\nb['n'] = 2\nVALUE = a['n']",
    "import hidden\na = [1]\nif hidden.two():\n    a.insert(0, 2)\nVALUE = a[0]",
    "import hidden\na = [1]\nhidden.grow({'list': a}['list'])\nVALUE = len(a)",
    "import heapq\na = [2]\nheapq.heappush(a, 1)\nVALUE = a[0]",
    "a = [1, 2]\ndel a[0]\nVALUE = a[0]",
    "a = [1]\nclass Box:\n    def __init__(self, b):\n        self.b = b\nBox(a).b.append(2)\nVALUE = len(a)",
    "class A:\n    N = 1\n    @classmethod\n    def set(cls, n):\n        cls.N = n\nA.set(2)\nVALUE = A.N",
    "def make():\n    n = 1\n    def add():\n        nonlocal n\n        n += 1\n    return add, lambda: n\n"
    "add, get = make()\nadd()\nVALUE = get()",
    "import functools, hidden\nkept, functools.cache = functools.cache, hidden.two\nVALUE = functools.cache(len)\n"
    "functools.cache = kept",
    "ones = (1 for _ in 'ab')\nsum(ones)\nVALUE = sum(ones)",
    "import os, hidden\nhidden.load_dotenv()\nVALUE = int(os.getenv('NOT_SET', '1'))",
    "import os, hidden\nos.environ['NOT_SET'] = str(hidden.two())\nVALUE = int(os.getenv('NOT_SET', '1'))",
    "import hidden\n" + CONFIGS + "for config in configs:\n    config.kwargs['V'] = hidden.two()" + TUNED,
    CONFIGS + TUNED + "k.configs = k.configs[1:]",
    CONFIGS + TUNED + "k.configs[0].kwargs['V'] = 2",
    "import hidden\nVALUE = 1" + KERNEL.replace("\n@", "\n@hidden.tune(2)\n@"),
]
HIDDEN = """
import contextlib, os
NAME, VALUE, Base = "name", 2, object
two, many, call, grow = lambda *anything: 2, lambda: [2], lambda f: f(), lambda items: items.append(2)
manager, configure = lambda: contextlib.nullcontext(2), lambda module: setattr(module, "BLOCK", 2)
load_dotenv = lambda: os.environ.update(NOT_SET="2")
tune = lambda n: triton.autotune([triton.Config({"V": n})], key=[])
"""


def by_python(path, monkeypatch):
    hidden = types.ModuleType("hidden")
    vars(hidden)["triton"] = kathpy
    exec(HIDDEN, vars(hidden))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(path.parent)
        patch.setattr(os, "environ", dict(os.environ))
        for name, module in {"hidden": hidden, "triton": kathpy, "triton.language": kathpy.language}.items():
            patch.setitem(sys.modules, name, module)
        try:
            kernel = runpy.run_path(str(path), run_name="k")["k"]
        finally:
            for name in FILES:
                sys.modules.pop(name, None)
    return kernel.configs[0].kwargs["V"] if hasattr(kernel, "configs") else kernel.params[1].default


def source(tmp_path, statements):
    for name, text in FILES.items():
        write(tmp_path / f"{name}.py", text, prelude="")
    return write(tmp_path / "k.py", statements + KERNEL * ("def k(" not in statements))


def compiled(path, **flags):
    return int(kathpy.compile(path, ir=True, **flags).header.partition("#define k_V ")[2].split()[0])


@pytest.mark.parametrize("statements", FOLLOWED)
def test_what_is_followed_gives_pythons_value(tmp_path, monkeypatch, statements):
    path = source(tmp_path, statements)
    assert compiled(path) == by_python(path, monkeypatch)


@pytest.mark.parametrize("statements", UNKNOWN)
def test_what_may_have_changed_needs_the_flag(tmp_path, monkeypatch, statements):
    path = source(tmp_path, statements)
    with pytest.raises(kathpy.CompileError, match="add -D V=VALUE"):
        compiled(path)
    value = by_python(path, monkeypatch)
    assert compiled(path, defines={"V": value}) == value


@pytest.mark.parametrize("start, name", [("BLOCK = tl.constexpr(hidden.two())", "BLOCK"),
                                         ("import settings\nhidden.configure(settings)", "settings.BLOCK")])
def test_a_global_that_the_kernel_reads_takes_the_flag_too(tmp_path, start, name):
    path = source(tmp_path, f"import hidden\n{start}\n@triton.jit\ndef k(x):\n    tl.store(x, {name})\n")
    with pytest.raises(kathpy.CompileError, match="add -D BLOCK=VALUE"):
        kathpy.compile(path, ir=True)
    assert "store %x, 64.0" in kathpy.compile(path, ir=True, defines={"BLOCK": 64}).text


@pytest.mark.parametrize("statements", [
    "configs = [triton.Config({'V': 1}, pre_hook=lambda arguments: arguments['x'].zero_())]" + TUNED,
    "import hidden\nconfigs = [triton.Config({'V': 1}, pre_hook=hidden.clear)]" + TUNED,
    CONFIGS + "configs[0].pre_hook = lambda arguments: None" + TUNED,
    "VALUE = 1" + KERNEL + "k.add_pre_run_hook(print)",
])
def test_a_hook_is_left_to_the_caller_only_when_asked(tmp_path, statements):
    path = source(tmp_path, statements)
    with pytest.raises(kathpy.CompileError, match="(?s)pre_hook.*--skip-hooks"):
        compiled(path, defines={"V": 1})
    assert compiled(path, defines={"V": 1}, skip_hooks=True) == 1


def test_code_too_intricate_to_walk_may_change_anything(tmp_path, monkeypatch):
    monkeypatch.setattr(effects, "_MOST_STEPS", 3)
    path = source(tmp_path, f"import hidden\n{CONFIGS}{TUNED}hidden.two(hidden.two(1, 2, 3))")
    with pytest.raises(kathpy.CompileError, match="add -D V=VALUE"):
        compiled(path)


def test_a_large_project_is_read_only_as_far_as_needed(tmp_path):
    for number in range(300):
        write(tmp_path / f"part{number}.py", f"N = {number}")
    imports = "".join(f"from part{number} import N as N{number}\n" for number in range(300))
    path = source(tmp_path, f"{imports}VALUE = N299")
    assert compiled(path) == 299


@pytest.mark.parametrize("read_at_once", [0, 1])  # with and without `settings`
@pytest.mark.parametrize("statements", [
    "import settings, outer\nVALUE = settings.BLOCK",
    "import settings, by_call\nVALUE = settings.block()",
    "from settings import SIZES\nimport by_alias\nVALUE = SIZES['block']",
    "import settings, by_name\nVALUE = settings.BLOCK",
    "import settings, by_callback\nVALUE = settings.BLOCK",
    "import os, settings, by_name\nVALUE = int(os.getenv('NOT_SET', '1'))",
    "import settings, early\nsettings.BLOCK = 2\nVALUE = early.BLOCK",
    "import settings, early_size\nsettings.SIZES['block'] = 2\nVALUE = early_size.BLOCK",
    "import os, settings, early_setting\nos.environ['NOT_SET'] = '2'\nVALUE = early_setting.BLOCK",
    "import settings, by_module\nVALUE = settings.BLOCK",
    "import settings, patch\nsettings.BLOCK = 3\npatch.settings\nVALUE = settings.BLOCK",
    "import settings, hidden\nfrom harmless import later\ndef f():\n    hidden.two()\n    later()\nf()\n"
    "VALUE = settings.BLOCK",
    "import settings\ntry:\n    import needy\n    VALUE = 1\nexcept ImportError:\n    VALUE = 2",
])
def test_what_an_unread_file_may_change_needs_the_flag(tmp_path, monkeypatch, statements, read_at_once):
    monkeypatch.setattr(project, "_READ_AT_ONCE", read_at_once)
    with pytest.raises(kathpy.CompileError, match="add -D V=VALUE"):
        compiled(source(tmp_path, statements))


@pytest.mark.parametrize("read_at_once", [0, 64_000])
@pytest.mark.parametrize("start, name", [
    ("tl.minimum = tl.maximum", "tl.minimum"), ("import by_tl", "tl.minimum"),
    ("setattr(tl, 'minimum', tl.maximum)", "tl.minimum"), ("tl.math.fdiv = tl.maximum", "tl.math.fdiv"),
    ("import by_tl\nfrom triton.language import minimum", "minimum")])
def test_a_replaced_function_of_tl_is_refused(tmp_path, monkeypatch, start, name, read_at_once):
    monkeypatch.setattr(project, "_READ_AT_ONCE", read_at_once)
    kernel = "\n@triton.jit\ndef k(x):\n    tl.store(x, {}(tl.load(x), 2.0))\n"
    with pytest.raises(kathpy.CompileError, match="may change (minimum|fdiv)"):
        kathpy.compile(source(tmp_path, start + kernel.format(name)), ir=True)
    kathpy.compile(source(tmp_path, start + kernel.format("tl.add")), ir=True)


@pytest.mark.parametrize("other, value", [("from . import sizes\nsizes.BLOCK = 2", None), ("BLOCK = 2", 1)])
def test_any_file_of_a_large_package_may_be_imported(tmp_path, other, value):
    for name, text in {"__init__": "#" * 70_000, "sizes": "BLOCK = 1", "other": other}.items():
        write(tmp_path / "large" / f"{name}.py", text, prelude="")
    path = source(tmp_path, "from large.sizes import BLOCK as VALUE")
    with pytest.raises(kathpy.CompileError, match="(?s)other.py.*add -D V=VALUE") if not value else nullcontext():
        assert compiled(path) == value


def test_a_list_of_the_first_file_is_not_another_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(project, "_READ_AT_ONCE", 0)
    path = source(tmp_path, "import by_alias\nSIZES = [triton.Config({'V': 5})]" + TUNED.replace("configs", "SIZES"))
    assert compiled(path) == 5


def test_an_unread_file_that_changes_nothing_leaves_values_known(tmp_path, monkeypatch):
    monkeypatch.setattr(project, "_READ_AT_ONCE", 0)
    path = source(tmp_path, "import settings, harmless\nVALUE = settings.BLOCK + settings.SIZES['block']")
    assert compiled(path) == by_python(path, monkeypatch)


@pytest.mark.parametrize("text", [
    "x, settings.BLOCK = 1, 2", "(settings.BLOCK,) = [2]", "settings.BLOCK: int = 2", "settings.BLOCK <<= 1",
    "vars(settings).update(BLOCK=2)", "s = settings\ns.BLOCK = 2", "if 1: settings.set_block(2)",
    "if 1:\n    text = \"\"\"\ndef f():\n\"\"\"\n    settings.BLOCK = 2",
    "class A:\n    def __init__(self):\n        settings.set_block(2)\nA()",
    "def run(f):\n    settings.BLOCK = 2\n@run\ndef g():\n    pass",
    "def a():\n    from settings import set_block as put\n    put(2)\ndef b():\n    a()\nb()"])
def test_the_ways_in_which_an_unread_file_rebinds(tmp_path, monkeypatch, text):
    monkeypatch.setattr(project, "_READ_AT_ONCE", 0)
    path = source(tmp_path, "import settings, patch\nVALUE = settings.BLOCK")
    write(tmp_path / "patch.py", f"import settings\n{text}\n", prelude="")
    assert by_python(path, monkeypatch) == 2
    with pytest.raises(kathpy.CompileError, match="add -D V=VALUE"):
        compiled(path)


@pytest.mark.parametrize("start, helper", [("from other.ops import seven", "seven"),
                                           ("import other.ops", "other.ops.seven"),
                                           ("from other import ops", "ops.seven")])
def test_an_installed_kernel_may_call_a_helper_of_another_package(tmp_path, start, helper):
    installed = tmp_path / "site-packages"
    for package in ("own", "other"):
        write(installed / package / "__init__.py", "")
    write(installed / "other" / "ops.py", "@triton.jit\ndef seven():\n    return 7.0\n")
    path = write(installed / "own" / "k.py", f"{start}\n@triton.jit\ndef k(x):\n    tl.store(x, {helper}())\n")
    assert "store %x, 7.0" in kathpy.compile(path, ir=True).text
