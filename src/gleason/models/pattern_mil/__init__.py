"""The default method, which classifies the Gleason pattern of every tile."""
