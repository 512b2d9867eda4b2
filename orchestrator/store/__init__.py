"""results/ and the cache on disk; tables from elsewhere."""
