"""Compiled loops, behind plain functions on arrays."""
