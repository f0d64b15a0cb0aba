"""A slide's result as DICOM objects. Importing these modules requires the `dicom` extra."""
