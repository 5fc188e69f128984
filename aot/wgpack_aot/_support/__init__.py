"""What every stage uses: errors, files, the cache and child processes."""
