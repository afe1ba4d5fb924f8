"""Imports run one way, from the command line down to BIR, and kathpy needs nothing but Python."""

import ast
import pathlib
import sys

import kathpy

ROOT = pathlib.Path(kathpy.__file__).parent
# A part may import those on later lines, and never its neighbours on one line.
LAYERS = [
    ["__main__"],
    ["compat.compiler"],  # `kathpy.compile` is also the command line as a function
    ["cli"],
    ["diff"],
    ["compat"],
    ["testing"],
    ["runtime"],
    ["debug"],
    ["driver"],
    ["frontend.signature"],
    ["frontend.source"],  # reads whole files, which import the language
    ["language"],
    ["frontend"],
    ["toolchain"],
    ["backends.x86", "backends.riscv", "backends.ptx", "backends.amdgpu"],
    ["backends.cpu", "backends.gpu", "backends.machine"],
    ["backends.host"],
    ["bir"],
    ["recursion"],
    ["options", "target", "limits"],
    ["emulators"],  # independent of the compiler that they judge
    ["errors"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def part_of(module):
    return max((part for part in DEPTH if module.startswith(f"kathpy.{part}")), key=len, default=None)


def imports():
    """Each module with each that it imports, wherever in the file, but for imports that only name types."""
    for path in sorted(ROOT.rglob("*.py")):
        tree = ast.parse(path.read_text())
        tree.body = [node for node in tree.body if "TYPE_CHECKING" != getattr(getattr(node, "test", None), "id", "")]
        module = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, prefix + alias.name, node in tree.body) for alias in node.names)


IMPORTS = list(imports())


def test_imports_run_one_way():
    assert {module for module, _, _ in IMPORTS if not part_of(module)} <= {"kathpy"}, "give each part a layer"
    wrong = []
    for module, imported, _ in IMPORTS:
        source, target = part_of(module), part_of(imported)
        if source and target and source != target and DEPTH[target] <= DEPTH[source]:
            wrong.append(f"{module} imports {imported}")
    assert not wrong, "\n".join(wrong)


def test_no_module_needs_another_package_to_load():
    """Only optional parts may: an emulator, and what redirects torch once the user has imported it."""
    optional = ("kathpy.emulators.", "kathpy.compat.cuda_as_cpu", "kathpy.compat.mxfp")
    foreign = [(module, imported) for module, imported, is_at_top in IMPORTS
               if is_at_top and not module.startswith(optional)
               and imported.partition(".")[0] not in {"kathpy", *sys.stdlib_module_names}]
    assert foreign == []
