"""Each paper's method as published: its settings, and one step of its training. `methods/` adds our changes."""
