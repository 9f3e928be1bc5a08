"""Time, progress, and where work runs."""
