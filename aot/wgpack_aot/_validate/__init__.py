"""Validate: compile each shader with naga and Tint."""
