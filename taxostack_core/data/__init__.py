"""Catalogues, their classes and their folds."""
