"""Not built yet."""

TransferDisplay = NotImplemented
