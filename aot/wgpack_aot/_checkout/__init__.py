"""The work of a checkout's `build.py`."""
