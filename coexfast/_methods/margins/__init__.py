"""Each gene's latent distribution."""
