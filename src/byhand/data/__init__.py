"""From users' files to batches of token ids. Nothing here knows of a model or an engine."""
