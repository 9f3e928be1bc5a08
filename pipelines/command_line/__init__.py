"""What the `taxostack` command and the `python -m pipelines...` commands share."""
