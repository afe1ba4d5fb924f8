"""The assembly text of an object that C calls: each kernel's programs, its entry points and their launcher."""

from collections.abc import Sequence
from typing import NamedTuple

from kathpy.aot.entry import Launcher, entry_points
from kathpy.aot.export import Export
from kathpy.aot.launchers import cpu
from kathpy.aot.launchers.cpu import FreestandingLauncher, PoolLauncher, without_reports
from kathpy.aot.programs import LIBRARY_PART, Job, Program, Progress, compile_all
from kathpy.aot.threads import limit_threads
from kathpy.backends.rt.routine import Field, Routine, join
from kathpy.bir.ir import Function, Module, Value, Variable, binding_of
from kathpy.bir.types import I32
from kathpy.driver import assemble, expand_host_code
from kathpy.lazy import lazy, resolve
from kathpy.options import Options
from kathpy.runtime import cache
from kathpy.target import Target, variants

_GPU_LAUNCHERS = {"ptx": lazy("aot.launchers.cuda:CudaLauncher"), "amdgpu": lazy("aot.launchers.hip:HipLauncher")}
_BEST_FORM_NAME = "kathpy.best_form"
_BEST_FORM = Field(_BEST_FORM_NAME, 0, I32)


class Platform(NamedTuple):
    """`levels` is one GPU, or the levels of a CPU with the lowest first. The entry points run on `host`."""

    levels: Sequence[Target]
    host: Target

    @property
    def forms(self) -> list[list[Target]]:
        """Where the choice is made at run time, each level also comes with the features that some CPUs add to it."""
        return [[level, *(variants(level) if self.levels[1:] else ())] for level in self.levels]

    @property
    def widest(self) -> Target:
        """The CPU that the assembler must know."""
        return self.host if self.levels[0].is_gpu else self.levels[-1]


def _compile(exports: Sequence[Export], platform: Platform, progress: Progress | None) -> dict[Export, list[Program]]:
    """Each kernel's programs: all of its variants for the first form of the CPU, then for the next, and so on."""
    jobs: list[Job] = []
    for export in exports:
        for targets in platform.forms:
            for variant in export.variants:
                kernel = limit_threads(variant.function, variant.threads)
                level = f".{targets[0].arch.replace('-', '_')}" if platform.levels[1:] else ""
                kernel.name = export.variant_name(variant) + level
                jobs.append(Job(kernel, targets, variant.options, len(jobs)))
    results = iter(compile_all(jobs, progress))
    programs: dict[Export, list[Program]] = {export: [] for export in exports}
    for export in exports:
        for _ in platform.forms:
            for one_form in zip(*[next(results) for _ in export.variants]):
                programs[export] += one_form
    return programs


def _launcher(platform: Platform, lowered: dict[Export, list[Function]], options: Options) -> Launcher:
    target = platform.levels[0]
    if not target.is_gpu:
        return (FreestandingLauncher if options.freestanding else PoolLauncher)(target, lowered)
    launcher: Launcher = _GPU_LAUNCHERS[target.family](platform.host, lowered, target, options)
    return launcher


class Object:
    """`visibility` is that of the functions which applications call, as in `Module`."""

    def __init__(self, exports: Sequence[Export], platform: Platform, options: Options, visibility: str = "",
                 progress: Progress | None = None) -> None:
        self.platform, self.options = platform, options
        programs = _compile(exports, platform, progress)
        lowered = {export: [program.function for program in each] for export, each in programs.items()}
        launcher, is_gpu = _launcher(platform, lowered, options), platform.levels[0].is_gpu
        entries = [function for export in exports
                   for function in entry_points(export, export.entries(is_gpu), launcher, self._best_form)]
        self._programs = [] if is_gpu else list(dict.fromkeys(one for each in programs.values() for one in each))
        needs_tests = platform.levels[1:] or (not is_gpu and cpu.is_tested(platform.host, options.freestanding))
        tests = [cpu.features_module(platform.host, options.freestanding)] if needs_tests else []
        kept = [Variable(_BEST_FORM_NAME, 4, alignment=4)] if platform.levels[1:] else []
        self._own = join(Module(entries, kept), launcher.support(), *tests)
        _set_visibility(self._own, {function.name for function in entries}, visibility)
        self._library, self._visibility = launcher.library, visibility

    def _best_form(self, b: Routine) -> Value:
        """Its index among all the forms. The first call finds it, and keeps one more than it."""
        def find() -> Value:
            best = b.i32(1)
            for number, target in enumerate(forms[1:], 2):
                best = b.select(cpu.has_features(b, target), b.i32(number), best)
            b.write(_BEST_FORM, best)
            return best

        forms = [target for targets in self.platform.forms for target in targets]
        if not forms[1:]:
            return b.i32(0)
        kept = b.read(_BEST_FORM)
        return b.sub(b.either(b.eq(kept, 0), find, lambda: kept), 1)

    def _kernels_text(self) -> str:
        programs = self._programs
        functions = expand_host_code(self._own, self.platform.host, self.options).functions
        if self.options.freestanding:
            functions = [without_reports(function) for function in functions]
        functions[:0] = [program.function for program in programs if not program.text]
        siblings = [program.function.name for program in programs if program.text]
        last = assemble(Module(functions, self._own.variables, siblings=siblings), self.platform.widest, self.options)
        return "".join(program.text for program in programs) + last

    def _library_text(self, part: int) -> str:
        """What all objects share. It takes longer to compile than most kernels, so the cache keeps it."""
        def build() -> dict[str, bytes]:
            module = resolve(self._library)(host)
            public = {each.name for each in module.functions if each.name.startswith("kathpy_")}
            _set_visibility(module, public, self._visibility)
            module = expand_host_code(module, host, options)
            module.part = part
            return {"library.s": assemble(module, host, options).encode()}

        host, options = self.platform.host, Options(verify=self.options.verify, line_info=self.options.line_info)
        key = cache.digest(cache.compiler_hash(), self._library, repr(host), options.key(), self._visibility, part)
        return cache.Entry("library_for_c", key).fetch(build)[0]["library.s"].decode()

    def text(self) -> str:
        return (self._library_text(LIBRARY_PART) if self._library else "") + self._kernels_text()

    def members(self) -> dict[str, str]:
        """For an archive. The library stands apart, so that a linker takes it from one archive only."""
        library = {"kathpy_runtime.o": self._library_text(0)} if self._library else {}
        return {"kernels.o": self._kernels_text(), **library}


def _set_visibility(module: Module, public: set[str], visibility: str) -> None:
    """A library that hides its kernels hides its pool too."""
    for function in module.functions:
        is_hidden = visibility == "hidden" and binding_of(function).linkage != "local"
        if is_hidden or (visibility and function.name in public):
            function.attrs["visibility"] = visibility
    for variable in module.variables:
        if visibility == "hidden":
            variable.visibility = visibility
