"""The records, protocols and errors that every layer shares."""
