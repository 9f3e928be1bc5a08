"""Where photos lie, and how their bytes become pixels."""
