"""What the run-time library asks of an operating system. `services` lists the rows, and each module is a column."""

from kathpy.backends.rt.systems.services import Services
from kathpy.lazy import resolve
from kathpy.target import System


class _Columns(dict[System, Services]):
    def __missing__(self, system: System) -> Services:
        """A system needs no line here: its module has its name."""
        self[system] = resolve(f"backends.rt.systems.{system.name}:SERVICES")
        return self[system]


SERVICES = _Columns()
