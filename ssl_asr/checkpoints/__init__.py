"""Model folders: ours, and those of transformers."""
