"""The ways in which corpora and annotation tools pair audio with text."""
