"""The one encoder: a front end, then a context network."""
