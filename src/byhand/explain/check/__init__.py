"""Mark a person's own working against a record."""
