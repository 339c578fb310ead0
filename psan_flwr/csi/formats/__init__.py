"""One reader for each radio. csiread decodes; these modules hand it only sound records."""
