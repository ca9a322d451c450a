"""Not built yet."""

InterventionDisplay = NotImplemented
