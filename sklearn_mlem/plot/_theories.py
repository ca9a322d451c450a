"""Not built yet."""

TheoryDisplay = NotImplemented
