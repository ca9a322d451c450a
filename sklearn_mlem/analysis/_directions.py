"""Not built yet."""

feature_directions = residual_profile = transfer_profile = NotImplemented
