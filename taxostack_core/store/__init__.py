"""Files on disk: runs, model folders and results."""
