"""The one model definition: forward only, and the same for every engine."""
