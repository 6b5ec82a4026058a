"""Stands in for the payments service."""

from plumbing import serve

serve("payments")
