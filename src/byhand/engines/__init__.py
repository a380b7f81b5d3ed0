"""The engines that run a model's ops."""
