"""Not built yet."""

group_contrast = latencies = NotImplemented
