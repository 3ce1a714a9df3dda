"""Turns the library's public headers into its Python bindings."""
