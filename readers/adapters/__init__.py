"""Readers under training libraries. Each module imports its library, so nothing else imports them."""
