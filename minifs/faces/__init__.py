"""Find faces, follow them through a video, and paste them back."""
