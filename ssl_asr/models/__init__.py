"""A model is an encoder with an objective or a head."""
