"""Kendall's tau, and the latent correlations that follow from it."""
