"""Chooses, holds and perturbs the samples that every step sees."""
