"""Prefixes, refs, tags and `latest` -> exact versions, commits and digests."""
