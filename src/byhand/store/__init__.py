"""Model folders. Nothing here knows of an engine."""
