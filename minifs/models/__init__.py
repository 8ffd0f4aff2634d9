"""Networks only. Each file needs torch alone."""
