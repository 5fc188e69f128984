"""Plug-ins for the tools that build wheels and freeze apps."""
