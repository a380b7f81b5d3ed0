"""The Python interface. Each command is a thin call to it."""
