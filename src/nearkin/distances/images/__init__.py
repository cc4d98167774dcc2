"""Distances between images that forgive small deformations."""
