"""Gathers and scatters: where addresses or masks come from data, each element is copied on its own."""

from __future__ import annotations

from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.nests import Nest
from kathpy.backends.cpu.views import lane_type, spread
from kathpy.bir.types import PTR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from kathpy.backends.cpu.access import Access
    from kathpy.backends.cpu.views import Index, View
    from kathpy.bir.ir import Value

_COSTLY_ADDRESS = 12  # instructions, from which addresses are first computed by vectors


def copy_elements(access: Access, buffer: View) -> None:
    """A masked-off element goes to or from a spare slot, which spares a branch on data."""
    context, b = access.context, access.context.b
    elements, element = Elements(context), lane_type(access.type.element)
    spare = context.reserve(8)
    if access.other is not None:
        b.store(spare, access.other)

    def address_at(get: Callable[[Value], Value]) -> Value:
        address = get(access.pointer)
        if access.mask is None:
            return address
        return b.select(get(access.mask), address, spread(b, spare, address.type.count))

    nest = Nest(context, access.shape, access.need, [access.pointer, access.mask or access.pointer], most_vectors=2)
    addresses = context.dense(access.pointer.type) if nest.lanes >= 4 and nest.cost >= _COSTLY_ADDRESS else None
    if addresses is not None:
        nest.each(lambda index: nest.put(addresses, index, address_at(lambda tile: nest.get(tile, index))))

    def copy(index: Index) -> None:
        address = (address_at(lambda tile: elements.at(tile, index)) if addresses is None
                   else b.load(PTR, addresses.address(b, index)))
        access.move(element, buffer.address(b, index), address)

    nest = Nest(context, access.shape, access.need, [], most_lanes=1, most_vectors=1 if addresses is None else 4)
    nest.each(copy)
