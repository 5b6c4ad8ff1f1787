"""The default method: a Gaussian copula with Gamma margins."""
