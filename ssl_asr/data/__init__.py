"""Corpora: reading, checking, splitting and batching."""
