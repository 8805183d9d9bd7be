"""What a probe's rows and task are, and how the model's outputs for them are scored."""
