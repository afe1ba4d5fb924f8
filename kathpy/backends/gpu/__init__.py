"""Tile BIR to the code of one GPU thread. Every GPU target shares it, and describes itself in `hardware`."""
