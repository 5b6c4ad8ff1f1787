"""Modules of genes, and their scores in cells."""
