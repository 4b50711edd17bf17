"""A regular package, since mvlearn installs one named `tests` that would otherwise hide it."""
