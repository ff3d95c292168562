"""Settings: their base class, and recipes merged with overrides."""
