"""Runs the steps of any model that meets `protocols.Trainable`. Nothing here is public."""
