"""Watching a run: its scores, samples and snapshots, and the page that shows them afterwards."""
