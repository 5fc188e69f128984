"""What every stage uses: errors, files, keys, the cache and child processes."""
