"""The public functions and classes. They validate arguments and call the lower layers."""
