"""Transcendental functions. They stay ops until `expand`, and Python's `math` defines them."""

from __future__ import annotations
