"""Answers for language models, whose rows are the tokens that they predict."""
