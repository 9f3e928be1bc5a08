"""Networks. No other package imports torch."""
