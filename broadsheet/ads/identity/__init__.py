"""Page identity across ingests: replacement, withdrawal and restoration of stored pages."""
