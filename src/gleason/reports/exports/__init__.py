"""Files for other programs and for the viewer."""
