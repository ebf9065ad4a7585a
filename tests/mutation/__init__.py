"""Makes one small change to the source at a time, and lists those that no test notices."""
