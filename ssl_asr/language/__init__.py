"""Language models: their text, how they are estimated, and how they score labels."""
