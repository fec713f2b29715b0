"""Bytes and text from local and remote files. It knows no record format."""
