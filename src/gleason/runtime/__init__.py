"""Worker processes, clusters, devices, compilation, pretrained weights and progress."""
