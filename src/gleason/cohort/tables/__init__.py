"""Reading tables whose rows are slides."""
