"""BIR, the typed SSA form that every stage reads and writes. docs/bir.md describes it."""
