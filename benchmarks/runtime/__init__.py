"""What the runtime itself costs, in time and memory."""
