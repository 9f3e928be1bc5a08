"""A stored model: its card, prediction, corrections and export. torch runs only on a GPU."""
