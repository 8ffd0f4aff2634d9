"""Losses: small functions of tensors that name their equations."""
