"""Photos that are given as links."""
