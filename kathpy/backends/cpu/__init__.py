"""What the CPU targets share: tiles become vector loops, and programs run on a thread pool."""
