"""Transcripts: normalisation and vocabularies."""
