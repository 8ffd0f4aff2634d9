"""Signs of a fake: entropy and emotion (doi:10.1007/978-3-030-20984-1_4), how the eyes move, and a detector."""
