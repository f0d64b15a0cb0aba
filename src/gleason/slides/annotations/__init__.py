"""Label masks and QuPath annotations."""
