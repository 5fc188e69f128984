"""The rules that the builder and the runtime share. Imports neither wgpu nor numpy."""
