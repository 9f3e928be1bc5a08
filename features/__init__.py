"""Evidence about which class an item has, and the table that the stackers learn from."""
