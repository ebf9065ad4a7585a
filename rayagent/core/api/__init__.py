"""What callers see and hand over: status and events, how they are built, and input checks."""
