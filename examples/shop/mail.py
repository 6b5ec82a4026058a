"""Stands in for the mail service."""

from plumbing import serve

serve("mail")
