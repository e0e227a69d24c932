"""Readers for users' files. Nothing here unpickles."""
