"""Charts, maps and tissue images."""
