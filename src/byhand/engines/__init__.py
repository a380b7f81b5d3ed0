"""The ops that a model is made of, and three engines that run them: plain, fast and torch."""
