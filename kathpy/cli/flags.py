"""The flags of a compilation or an export, read into a `Request`."""

import argparse
import os
import re
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import NoReturn

from kathpy import limits
from kathpy.cli.targets import TARGET_FLAGS, choose_targets
from kathpy.errors import UsageError
from kathpy.target import FAMILIES, TARGETS

WARPS, STAGES = (1, 2, 4, 8, 16, 32), range(33)

_USAGE = """\
kathpy TARGET [OPTIONS] FILE [-o OUTPUT]
       kathpy export SCRIPT -o OUTPUT [-- ARGS]   run a script, and compile the kernels that it launches
       kathpy run [--cuda-as-cpu] SCRIPT [ARGS]   run a program with `import triton` resolving to kathpy
       kathpy diff SCRIPT [ARGS]                  replay each launch on every target that runs here
       kathpy cache [clear]                       show or empty the kernel cache
       kathpy doctor                              check this machine's tools and targets"""
_EXPORT_USAGE = """\
kathpy export SCRIPT [OPTIONS] -o OUTPUT [--header FILE] [-- ARGS]

Runs the script, and compiles each kernel that it launched, with the types, constants and tuned configs that it used."""
_NOT_YET = {"--tensix": "the Tenstorrent target", "--rv-elf": "the Tenstorrent RISC-V target",
            "--metal": "the Metal target", "--cuda": "CUDA source", "--hip": "HIP source",
            ".cu": "CUDA source", ".cuh": "CUDA source", ".hip": "HIP source"}
_FOR_SOURCE = ("-D", "--sizes", "--signature", "--dtypes")
_SIZES = range(1, limits.TILE_ELEMENTS + 1)
_TARGETS_HINT = f"choose one of {', '.join(TARGET_FLAGS)}, or --ir"
_KINDS = {"text": (".s", ".ptx"), "library": (".so", ".dll", ".dylib"), "archive": (".a", ".lib"),
          "object": (".o", ".obj")}
_LIBRARY_SYSTEMS = {".dll": "windows", ".dylib": "macos"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"argument ([^/:]+)\S*: expected one argument", r"\1 needs a value", message)
        raise UsageError(message, "see kathpy --help")


def _architectures() -> str:
    families = groupby(TARGETS.values(), lambda target: target.family)
    return "\n".join(textwrap.fill(" ".join(target.arch for target in family), 90, break_on_hyphens=False)
                     for _, family in families)


def parser(is_export: bool = False) -> argparse.ArgumentParser:
    made = _Parser("kathpy", _EXPORT_USAGE if is_export else _USAGE, add_help=False, allow_abbrev=False,
                   formatter_class=lambda prog: argparse.RawTextHelpFormatter(prog, max_help_position=26))
    made.add_argument("files", nargs="*", help=argparse.SUPPRESS)

    def add(flags: str, value: str, about: str, is_shown: bool = True) -> None:
        """It may be given under any of `flags`, of which the help shows the first."""
        for flag in flags.split():
            shown = about if is_shown and flag == flags.split()[0] else argparse.SUPPRESS
            if value:
                group.add_argument(flag, dest=flags.split()[0], action="append", metavar=value, help=shown)
            else:
                group.add_argument(flag, dest=flags.split()[0], action="append_const", const="", help=shown)

    group = made.add_argument_group("Targets")
    add("--cpu", "", "x86-64 or AArch64: an object (.o), a library (.a, .so), or assembly (-S)")
    add("--rv64", "", "the same for RISC-V 64")
    add("--nvidia-ptx", "", "PTX text; with -o NAME.o or .a, a host object that launches it")
    add("--amdgpu", "", "AMDGPU assembly text")
    add("--amdgpu-bin", "", "AMD code object; with -o NAME.o or .a, a host object that launches it")
    add("--march -march", "ARCH", "native; portable, for every CPU of this kind; a list of levels, A,B; or one of\n"
                                  f"these (--gfx1100 and the like are short for it):\n{_architectures()}")
    add("--target", "TRIPLE", "another machine or system: aarch64-linux-gnu, x86_64-w64-mingw32, arm64-apple-macos")
    for arch in TARGETS:
        group.add_argument(f"--{arch}", dest="--march", action="append_const", const=arch, help=argparse.SUPPRESS)

    group = made.add_argument_group("Input")
    add("--triton", "", "the file is Triton source (implied by .py); it is read, never run", not is_export)
    add("--bir-in", "", "the file is saved BIR (implied by .bir)", not is_export)
    add("--kernel", "NAME", "only this kernel; may be repeated")
    add("-D", "NAME=VALUE", "the value of a tl.constexpr, or of a global that only running could give", not is_export)
    add("--signature", "TYPES", '"*fp16:16, *fp16, i32, fp32" in order, or "x_ptr=*bf16, eps=fp32" by name',
        not is_export)
    add("--dtypes", "fp32,bf16", "compile once for each, in place of the pointers that would be `float *`",
        not is_export)
    add("--sizes", "NAME=64,128", "keep a tile size as a run-time argument, with these choices", not is_export)
    add("--skip-hooks", "", "the caller does the work of a config's pre_hook")
    add("--cuda-as-cpu", "", 'put the script\'s "cuda" tensors on the CPU', is_export)

    group = made.add_argument_group("Output")
    add("-o --output", "FILE", "where the result goes; - is standard output, the default for text")
    add("-S", "", "assembly text")
    add("-c", "", "", is_shown=False)
    add("--header", "FILE", "write the C and C++ header")
    add("--prefix", "TEXT", "put this before each kernel's name in C")
    add("--suffix", "TEXT", "and this after it")
    add("--visibility", "hidden", "keep the kernels private to the library that they are linked into")
    add("-MD -MMD", "", "write a dependency file for make, beside the output")
    add("-MF", "FILE", "or there")
    add("--ir", "", "BIR; with a target, as lowered for it")
    add("--stage", "NAME", "tile, carry, lower, expand, select, allocate, or all")
    add("--explain", "", "say how each load, store and dot was lowered, and which are slow")
    add("--html", "FILE", "write source, BIR and assembly side by side")

    group = made.add_argument_group("Code")
    add("--freestanding", "", "no C library and no threads, for -nostdlib")
    add("--asserts", "", "keep tl.device_assert (as does KATHPY_DEBUG=1)")
    add("--num-warps", "N", "in place of the autotune config's")
    add("--num-stages", "N", "likewise")
    add("-g", "", "source lines for debuggers and profilers")

    group = made.add_argument_group("Other")
    add("-q --quiet", "", "do not print the prototypes")
    add("--cmake-dir", "", "print the folder of the CMake package", not is_export)
    add("--version", "", "print the version", not is_export)
    add("--help -h", "", "print this")
    return made


def _not_yet(word: str, what: str) -> UsageError:
    return UsageError(f"{word}: {what} is not supported yet", f"kathpy compiles Triton source; {_TARGETS_HINT}")


def _parse(arguments: Sequence[str], is_export: bool) -> tuple[dict[str, list[str]], list[str]]:
    """The values of each flag that was given, with the files under "files"; and the words after `--`."""
    end = [*arguments, "--"].index("--")
    parsed, others = parser(is_export).parse_known_args(arguments[:end])
    flags = vars(parsed)
    for word in others:
        flag = word.partition("=")[0]
        if not word.startswith("-") or word == "-":
            flags["files"].append(word)
        elif flag in _NOT_YET:
            raise _not_yet(flag, _NOT_YET[flag])
        elif word.startswith(("--gfx", "--sm_")):
            flags["--march"] = [word[2:]]
        else:
            from difflib import get_close_matches
            near = get_close_matches(flag[:40], flags, 1, 0.7)
            raise UsageError(f"unknown option {word}", f"did you mean {near[0]}?" if near else "see kathpy --help")
    return {flag: values for flag, values in flags.items() if values}, list(arguments[end + 1:])


def _number(flag: str, text: str, choices: Sequence[int]) -> int:
    number = int(text) if text.strip().isdecimal() and len(text) < 12 else -1
    if number not in choices:
        kind = "a number" if isinstance(choices, range) else "a power of two"
        raise UsageError(f"{flag} needs {kind} from {choices[0]} to {choices[-1]}, not {text!r}")
    return number


def _named(flag: str, text: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip().isidentifier():
        raise UsageError(f"{flag} needs NAME=VALUE, not {text!r}", f"as in {flag} {example}")
    return name.strip(), value


class Request:
    """A command line that makes sense. `kind` is "ir", "text", "object", "archive", "library" or "code-object".

    `output` is a path, "-", or "" if only reports were asked for. Python callers get the output as a value,
    so for them it defaults to "-". For them and for an export, the target defaults to this CPU.
    """

    def __init__(self, arguments: Sequence[str], from_python: bool = False, is_export: bool = False) -> None:
        self.is_export = is_export
        self._given, self.script_arguments = _parse(arguments, is_export)
        self.question = next((flag for flag in ("--help", "--version", "--cmake-dir") if self._has(flag)), "")
        if self.question:
            return
        self.quiet, self.line_info, self.asserts = self._has("-q"), self._has("-g"), self._has("--asserts")
        self.freestanding, self.explain = self._has("--freestanding"), self._has("--explain")
        self.skips_hooks, self.cuda_as_cpu = self._has("--skip-hooks"), self._has("--cuda-as-cpu")
        self.header, self.html, self.stage = self._last("--header"), self._last("--html"), self._last("--stage")
        self.kernels, self.signatures = self._all("--kernel"), self._all("--signature")
        self._read_numbers()
        self._read_input()
        self._read_target()
        self._read_output(from_python)
        self._read_names()

    @property
    def shows_one_size(self) -> bool:
        """Whether the output has no C entry points, and so no way to choose among variants."""
        return self.kind == "ir" or (self.target.is_gpu and self.kind in ("text", "code-object"))

    def _has(self, flag: str) -> bool:
        return flag in self._given

    def _all(self, flag: str) -> list[str]:
        if "" in self._given.get(flag, ()):
            raise UsageError(f"{flag} needs a value", "see kathpy --help")
        return self._given.get(flag, [])

    def _last(self, flag: str) -> str:
        return ["", *self._all(flag)][-1]

    def _read_numbers(self) -> None:
        self.defines = dict(_named("-D", text, "BLOCK=128") for text in self._all("-D"))
        self.sizes = {}
        for name, choices in (_named("--sizes", text, "BLOCK=64,128") for text in self._all("--sizes")):
            self.sizes[name] = sorted({_number("--sizes", each, _SIZES) for each in choices.split(",")})
            if name in self.defines:
                raise UsageError(f"{name} is given by both -D and --sizes", "-D fixes a size; --sizes keeps it open")
        warps, stages = self._last("--num-warps"), self._last("--num-stages")
        self.num_warps = _number("--num-warps", warps, WARPS) if warps else None
        self.num_stages = _number("--num-stages", stages, STAGES) if stages else None

    def _read_input(self) -> None:
        files = self._given.get("files", []) + ([] if self.is_export else self.script_arguments)
        if len(files) != 1:
            example = "export script.py -o libk.a -- ARGS" if self.is_export else "--cpu kernel.py -o kernel.o"
            raise UsageError(f"one input file is needed, not {len(files)}: {', '.join(files)}" if files else
                             "no input file", f"as in kathpy {example}; see kathpy --help")
        self.path = files[0]
        extension = os.path.splitext(self.path)[1].lower()
        if self._has("--triton") and self._has("--bir-in"):
            raise UsageError("--triton and --bir-in cannot both describe the input")
        if extension in _NOT_YET:
            raise _not_yet(self.path, _NOT_YET[extension])
        if not (self.is_export or self._has("--triton") or self._has("--bir-in") or extension in (".py", ".bir")):
            raise UsageError(f"cannot tell what {self.path} holds", "pass --triton for Triton source, or --bir-in for "
                             "saved BIR; the subcommands are export, run, diff, cache and doctor")
        self.is_bir = self._has("--bir-in") or (extension == ".bir" and not self._has("--triton"))
        if self.is_bir and self.is_export:
            raise UsageError("kathpy export runs a script, not saved BIR", f"compile it with kathpy --cpu {self.path}")
        if self.cuda_as_cpu and not self.is_export:
            raise UsageError("--cuda-as-cpu is for kathpy export and kathpy run", "this file is read, never run")
        for flag in filter(self._has, _FOR_SOURCE):
            if self.is_bir:
                raise UsageError(f"{flag} cannot change saved BIR", "pass it when printing the BIR with --ir")
            if self.is_export:
                raise UsageError(f"kathpy export takes no {flag}", "the script's launches give types and constants")

    def _read_target(self) -> None:
        flags = [flag for flag in TARGET_FLAGS if self._has(flag)]
        self.has_target = bool(flags or self._has("--march") or self._has("--target"))
        self.levels, self.host = choose_targets(flags, self._last("--march"), self._last("--target"))
        self.target = self.levels[-1]  # where one stands for them all
        self.arch = ",".join(level.arch for level in self.levels)
        if self.freestanding and self.target.is_gpu:
            raise UsageError("--freestanding is for CPU targets", "a GPU's host object needs the C library")
        if self.freestanding and self.levels[1:] and not FAMILIES[self.target.family].probes_without_system:
            raise UsageError(f"without a C library, an object cannot choose among {self.arch}", "give --march one")

    def _output_kind(self, path: str) -> str:
        extension = os.path.splitext(re.sub(r"(?<=\.so)(\.\d+)+$", "", path))[1].lower()
        if self._has("--ir") or self.stage:
            return "ir"
        if self._has("-S"):
            return "text"
        kind = next((kind for kind, endings in _KINDS.items() if extension in endings), "")
        if _LIBRARY_SYSTEMS.get(extension, self.host.system.name) != self.host.system.name:
            raise UsageError(f"{path} is a library of another system than {self.host.system.name}", "add --target")
        if kind or not self.target.is_gpu:
            return kind or "object"
        is_binary = self._has("--amdgpu-bin") or (extension == ".hsaco" and self.target.family == "amdgpu")
        return "code-object" if is_binary else "text"

    def _read_output(self, from_python: bool) -> None:
        self.output = self._last("-o") or ("-" if from_python else "")
        self.kind = self._output_kind(self.output)
        wants_reports = self.explain or self.html or (self.header and not self.has_target)
        wants_output = self.output or not wants_reports or self.kind == "ir" or self._has("-S")
        if wants_output:
            if not (self.has_target or self.kind == "ir" or from_python or self.is_export):
                raise UsageError("no target", _TARGETS_HINT)
            stem = os.path.splitext(os.path.basename(self.path))[0]
            self.output = self.output or {"object": f"{stem}.o", "code-object": f"{stem}.hsaco"}.get(self.kind, "-")
        self.dependencies = self._last("-MF")
        if self._has("-MD") and not self.dependencies:
            self.dependencies = os.path.splitext(self.output)[0] + ".d"
        if self.dependencies and self.output in ("", "-"):
            raise UsageError("a dependency file needs an output file", "add -o FILE")
        self._check_paths()

    def _check_paths(self) -> None:
        roles = {os.path.normcase(os.path.realpath(self.path)): "the input"}
        for role, path in (("-o", self.output), ("--header", self.header), ("--html", self.html),
                           ("-MD", self.dependencies)):
            real = os.path.normcase(os.path.realpath(path))
            if path not in ("", "-", os.devnull) and roles.setdefault(real, role) != role:
                raise UsageError(f"{role} would overwrite {roles[real]}, {path}", "rename one")

    def _read_names(self) -> None:
        self.prefix, self.suffix = (self._given.get(flag, [""])[-1] for flag in ("--prefix", "--suffix"))
        if not f"{self.prefix}k{self.suffix}".isidentifier():
            raise UsageError(f"{self.prefix}NAME{self.suffix} cannot name a C function",
                             "--prefix and --suffix take letters, digits and underscores")
        self.dtypes = list(dict.fromkeys(name.strip() for text in self._all("--dtypes") for name in text.split(",")))
        visibility = self._last("--visibility")
        if visibility not in ("", "default", "hidden"):
            raise UsageError(f"--visibility is default or hidden, not {visibility!r}")
        self.is_hidden = visibility == "hidden"
        if self.is_hidden and self.kind == "library":
            raise UsageError(f"with --visibility hidden, nothing could call {self.output}",
                             "make a .o or .a, and link that into your own library")
