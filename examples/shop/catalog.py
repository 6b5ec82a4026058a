"""Stands in for the catalog service."""

from plumbing import serve

serve("catalog")
