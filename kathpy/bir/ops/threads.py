"""Ops of the per-thread code that GPU lowering makes."""

from __future__ import annotations
