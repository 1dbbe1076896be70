"""Uses a sweep's winners without training them again: predictions, more metrics, and exports."""
