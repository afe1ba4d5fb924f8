"""What `KATHPY_CHECK` and `KATHPY_INTERPRET` do to a kernel. `runtime.debug` launches the results."""
