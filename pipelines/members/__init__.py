"""Fitting each kind of level-1 member."""
