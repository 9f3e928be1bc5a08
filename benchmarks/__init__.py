import taxostack_core  # noqa: F401  (Turns usage reporting off before any runtime starts.)
