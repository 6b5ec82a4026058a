"""Stands in for the stock service."""

from plumbing import serve

serve("stock")
