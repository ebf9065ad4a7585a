"""The tools that come with rayagent."""
