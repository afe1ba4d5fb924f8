"""What each instruction does to waves. `decode` chooses among the other modules."""
