"""A session's files outside the store: in a local folder, in an archive, or as a diff."""
