"""Types, validation and formatting that every other package uses."""
