"""The frozen records that every stage shares. Pure."""
