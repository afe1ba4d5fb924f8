"""What runs on the host around a kernel's programs: the C entry points, the thread pool and the header."""
