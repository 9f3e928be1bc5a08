"""The closing table and the HTML report."""
