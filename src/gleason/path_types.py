"""The type of a path argument. It is apart from `files`, so `gleason --help` imports less."""

import os

StrPath = str | os.PathLike[str]
