"""Records the trainings of Lightning and of the Hugging Face Trainer."""
