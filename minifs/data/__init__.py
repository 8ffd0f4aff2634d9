"""Avatars and footage as face sets on disk."""
