"""The worklist and the deep-zoom viewer."""
