"""CS-CORE (Su et al. 2023)."""
