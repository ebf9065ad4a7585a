"""On clusters that `ray start` runs: nodes come, are drained and go, and code is upgraded."""
