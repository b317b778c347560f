"""One plain function per stage, and what depends on what."""
