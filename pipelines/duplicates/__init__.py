"""Items that were listed twice: alike photos are found, aligned, compared and grouped."""
