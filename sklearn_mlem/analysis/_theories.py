"""Not built yet."""

compare_theories = NotImplemented
