"""Settings, fits, folds, and one result for each layer."""
