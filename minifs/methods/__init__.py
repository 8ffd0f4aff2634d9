"""One file for each method: its settings, its recipe and its swapper."""
