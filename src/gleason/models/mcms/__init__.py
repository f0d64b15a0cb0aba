"""MCMS: a CNN with multi-channel and multi-spatial attention on tile mosaics."""
