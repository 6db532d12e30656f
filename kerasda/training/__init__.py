"""The machinery under `kerasda.methods.Method`. Nothing here is public."""
