"""The `triton` package as kathpy plays it: Triton's names and host objects over our own API."""
