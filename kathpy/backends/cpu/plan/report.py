"""The plan as comments on the kernel's text, for `KATHPY_DUMP=plan`.

    %12 = load %9, %11, 0.0 : f32[1024]  # direct; trimmed on axis 0
    %13 = exp %12                        # stored; written by %14
"""

from kathpy.backends.cpu.plan import Plan
from kathpy.backends.cpu.plan.streams import find_streams
from kathpy.bir.ir import Function, Value
from kathpy.bir.text import Printer
from kathpy.options import Options
from kathpy.target import Target


def print_plan(kernel: Function, target: Target, options: Options) -> str:
    plan, printer = Plan(kernel, options), Printer(kernel)
    streams = find_streams(plan, target) if options.enabled("prefetch") else {}
    sets = {"direct": plan.direct, "copied": plan.copied, "stored": plan.stored, "table": plan.tables}

    def name(op: Value) -> str:
        return f"the store to {printer.name(op.pointer)}" if op.kind == "store" else printer.name([*op.results, op][0])

    for op, line in printer.line_of.items():
        notes = [word for word, members in sets.items() if op in members]
        notes += [f"{words} {name(table[op])}" for words, table in (("written by", plan.written_by),
                                                                    ("in the buffer of", plan.home)) if op in table]
        if not op.type.shape or op in plan.direct or plan.is_stored(op):
            notes += [f"trimmed on axis {axis}" for axis, limit in enumerate(plan.demand.needs.get(op, ())) if limit]
        notes += [f"prefetches for {name(stream.access)}" for stream in streams.get(op, ())]
        if notes:
            printer.lines[line] += "  # " + "; ".join(notes)
    return "\n".join(printer.lines) + "\n"
