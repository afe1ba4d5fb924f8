"""Imports run one way, from the command line down to BIR, and kathpy needs nothing but Python.

Every import counts: those inside functions, those made only for types, and the names that `lazy` takes.
"""

import ast
import graphlib
import pathlib
import re
import sys

import kathpy
from kathpy import lazy
from kathpy.target import FAMILIES

ROOT = pathlib.Path(kathpy.__file__).parent
# A part may import those on later lines, and never its neighbours on one line.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["diff"],
    ["aot"],
    ["compat"],
    ["testing"],
    ["runtime.tuning"],
    ["runtime.launching"],
    ["debug"],
    ["emulators.executors"],
    ["runtime.executors"],
    ["runtime"],
    ["language"],
    ["frontend"],
    ["emulators.cpu", "emulators.ptx"],
    ["driver"],
    ["toolchain"],
    ["backends.x86", "backends.arm64", "backends.riscv", "backends.ptx", "backends.amdgpu"],
    ["backends.cpu", "backends.gpu", "backends.machine"],
    ["backends"],
    ["bir"],
    ["limits"],
    ["options", "target", "limits"],
    ["emulators"],  # AMD's is independent of the compiler that it judges
    ["errors", "lazy"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
MODULES = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
           for path in sorted(ROOT.rglob("*.py"))}


def part_of(module):
    return max((part for part in DEPTH if f"{module}.".startswith(f"kathpy.{part}.")), key=len, default=None)


def lazy_name(node):
    """The module and the name in a string such as "backends.cpu.ops.scan:lower_scan". An f-string may lack the name."""
    found = isinstance(node, ast.Constant) and re.fullmatch(r"([a-z0-9_.]+):(\w*)", str(node.value))
    return (f"kathpy.{found[1]}", found[2]) if found and f"kathpy.{found[1]}" in MODULES else None


def imports():
    """(a module, a module that it imports, whether it does so on loading)"""
    for module, path in MODULES.items():
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name, node in tree.body) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                yield from ((module, name if name in MODULES else node.module, node in tree.body) for name in names)
            elif named := lazy_name(node):
                yield module, named[0], False


IMPORTS = list(imports())


def test_imports_run_one_way():
    assert {module for module in MODULES if not part_of(module)} == {"kathpy"}, "give each part a layer"
    wrong = set()
    for module, imported, _ in IMPORTS:
        source, target = part_of(module), part_of(imported)
        if source and target and source != target and DEPTH[target] <= DEPTH[source]:
            wrong.add(f"{module} imports {imported}")
    assert not wrong, "\n".join(sorted(wrong))


def test_no_imports_run_in_a_circle():
    """The package's own `__init__` only names what it loads on first use."""
    graph = {module: set() for module in MODULES}
    for module, imported, _ in IMPORTS:
        if imported in MODULES and "kathpy" not in (module, imported) and imported != module:
            graph[module].add(imported)
    circles = []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            break
        except graphlib.CycleError as error:
            circle = error.args[1]
            circles.append(" <- ".join(circle).replace("kathpy.", ""))
            graph[circle[1]].remove(circle[0])
    assert not circles, "\n".join(circles)


def test_what_is_named_for_later_exists():
    names = {node.args[0].value for path in MODULES.values() for node in ast.walk(ast.parse(path.read_text()))
             if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "lazy"
             and isinstance(node.args[0], ast.Constant)}
    assert names and all(callable(lazy.resolve(name)) for name in names if ".torch." not in name)


def test_shared_code_names_no_instruction_set():
    """It asks `Target.traits` or a `Family`, so that a new instruction set needs no line in it."""
    naming = [f"{module}:{node.lineno}" for module, path in MODULES.items() if part_of(module) != "target"
              for node in ast.walk(ast.parse(path.read_text()))
              if isinstance(node, ast.Constant) and node.value in FAMILIES]
    assert naming == []


def test_no_module_needs_another_package_to_load():
    """Only optional parts may: an emulator, and what adapts torch once the user has imported it."""
    optional = ("kathpy.emulators.", "kathpy.compat.torch.")
    foreign = [(module, imported) for module, imported, is_at_top in IMPORTS
               if is_at_top and not module.startswith(optional)
               and imported.partition(".")[0] not in {"kathpy", *sys.stdlib_module_names}]
    assert foreign == []
