"""Read frames from files, cameras and iterables, and join them into one recording."""
