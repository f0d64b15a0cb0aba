"""The networks, the registry of methods and the model file."""
