"""Tasks: prompts that each have one right answer, so that learning can be told from memorising."""
