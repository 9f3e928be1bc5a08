"""Running a stored model. Nothing here imports torch unless it runs on a GPU."""
