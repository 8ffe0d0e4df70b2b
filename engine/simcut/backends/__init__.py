"""Calls to torch devices. Importing a module of this package imports torch."""
