"""Braid from Python."""
